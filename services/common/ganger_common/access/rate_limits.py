"""What one caller may take of a service: calls, streams, and memory for what it sends."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

from google.protobuf.message import DecodeError

from ganger.errors import GangerError, Reason
from ganger_common.access.message_size import malformed, weight_of
from ganger_common.identity import Identity, Role
from ganger_common.settings import Limits

BURST_SECONDS = 10
"""A caller that has been quiet may make this many seconds' calls at once."""
SHARE_OF_TIME = 0.25
"""Of a service's time, what the slow calls of one caller may take in the long run."""
AGENT_FACTOR = 16
"""An agent answers for the logs and commands of many users, and may speak for many nodes."""
_QUICK_SECONDS = 0.005
_SLIGHT_BYTES = 2**12
ARRIVING_REQUESTS = 8
"""How many of one caller's requests are read from the network at once."""


class Allowance:
    """What is left to one caller, over all its tokens and connections."""

    def __init__(self, caller: Identity, limits: Limits) -> None:
        factor = AGENT_FACTOR if caller.role is Role.AGENT else 1
        self._user = caller.user
        self._rate = limits.requests_per_second * factor
        self._most_streams = limits.open_streams * factor
        self._most_mib = limits.buffered_mib * factor
        self._requests = self._rate * BURST_SECONDS
        self._counted = time.monotonic()
        self._streams = 0
        self._buffered = 0
        self.arrivals = asyncio.Semaphore(ARRIVING_REQUESTS)

    def count_call(self) -> None:
        if not self._take_request():
            what = f"makes over {self._rate:g} calls a second, or fewer that are as much work"
            raise self._refusal(what, "requests_per_second")

    def count_work(self, seconds: float) -> None:
        """A call that keeps the service busy counts as many, so that others have their turns."""
        self._requests -= max(seconds - _QUICK_SECONDS, 0) * self._rate / SHARE_OF_TIME

    @contextmanager
    def stream(self) -> Iterator[None]:
        if self._streams >= self._most_streams:
            raise self._refusal(f"has {self._streams:,} streams open", "open_streams")
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    @contextmanager
    def request(self, data: bytes, kind: Any) -> Iterator[Any]:
        """The request in these bytes. It counts until the block ends."""
        weight = self._weigh(data, kind) if len(data) > _SLIGHT_BYTES else 0
        if weight and self._buffered and self._buffered + weight > self._most_mib * 2**20:
            what = f"has over {self._most_mib} MiB of requests under way"
            raise self._refusal(what, "buffered_mib")
        self._buffered += weight
        try:
            yield _parse(data, kind)
        finally:
            self._buffered -= weight

    async def messages(self, stream: AsyncIterator[bytes], kind: Any) -> AsyncIterator[Any]:
        """The messages of a stream. The parts of an update count until its last has come."""
        held, in_parts = 0, "frame" in kind.DESCRIPTOR.fields_by_name
        try:
            async for data in stream:
                # A stream that goes too fast is slowed, since to end it would cost a snapshot.
                while not self._take_request():
                    await asyncio.sleep(max(1 / self._rate, 0.01))
                weight, message = self._weigh(data, kind), _parse(data, kind)
                change = weight if in_parts and message.frame.more else -held
                held, self._buffered = held + change, self._buffered + change
                if change > 0 and self._buffered > self._most_mib * 2**20:
                    what = f"has over {self._most_mib} MiB of updates unfinished"
                    raise self._refusal(what, "buffered_mib", Reason.TOO_LARGE)
                yield message
        finally:
            self._buffered -= held

    def _weigh(self, data: bytes, kind: Any) -> int:
        began = time.monotonic()
        try:
            return weight_of(data, kind.DESCRIPTOR)
        finally:
            self.count_work(time.monotonic() - began)

    def _take_request(self) -> bool:
        now = time.monotonic()
        earned = self._requests + (now - self._counted) * self._rate
        self._requests, self._counted = min(earned, self._rate * BURST_SECONDS), now
        if self._requests < 1:
            return False
        self._requests -= 1
        return True

    def _refusal(self, what: str, key: str, reason: Reason = Reason.RATE_LIMITED) -> GangerError:
        return GangerError(
            reason, f"{self._user} {what}; the cluster's limits.{key} allows no more"
        )


def _parse(data: bytes, kind: Any) -> Any:
    try:
        message = kind.FromString(data)
    except DecodeError:
        raise malformed(kind.DESCRIPTOR) from None
    message.DiscardUnknownFields()  # No check would see them, and they would be stored.
    return message
