"""What one caller may take of a service: calls, streams, and memory for what it sends."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from ganger.errors import GangerError, Reason
from ganger_common.identity import Identity, Role

GRACE_SECONDS = 600
BURST_SECONDS = 10
"""A caller that has been quiet may make this many seconds' calls at once."""
AGENT_FACTOR = 16
"""An agent answers for the logs and commands of many users."""
T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    """The [limits] table of cluster.toml. Each service counts by itself."""

    message_mib: int = 32
    """Of one message, from anybody."""
    requests_per_second: float = 2500
    """Of one user's calls, and of the messages on their streams."""
    open_streams: int = 4096
    buffered_mib: int = 64
    """Of the updates that one user has begun to send in parts, and not finished."""
    grace_seconds: float = GRACE_SECONDS
    """The longest that work may ask to have between SIGTERM and SIGKILL."""

    def __post_init__(self) -> None:
        # The services send each other parts of a little over 1 MiB.
        if not 4 <= self.message_mib < 2048:
            raise ValueError("limits.message_mib must be between 4 and 2047")
        for key in ("requests_per_second", "open_streams", "buffered_mib"):
            if getattr(self, key) < 1:
                raise ValueError(f"limits.{key} must be at least 1")


class Allowance:
    """What is left to one caller, over all its tokens and connections."""

    def __init__(self, caller: Identity, limits: Limits) -> None:
        factor = AGENT_FACTOR if caller.role is Role.AGENT else 1
        self._user = caller.user
        self._rate = limits.requests_per_second * factor
        self._most_streams = limits.open_streams * factor
        self._most_mib = limits.buffered_mib
        self._requests = self._rate * BURST_SECONDS
        self._counted = time.monotonic()
        self._streams = 0
        self._buffered = 0

    def count_call(self) -> None:
        if not self._take_request():
            raise self._refusal(f"makes over {self._rate:g} calls a second", "requests_per_second")

    @contextmanager
    def stream(self) -> Iterator[None]:
        if self._streams >= self._most_streams:
            raise self._refusal(f"has {self._streams:,} streams open", "open_streams")
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    async def paced(self, messages: AsyncIterator[T]) -> AsyncIterator[T]:
        """A stream that goes too fast is slowed, since to end it would cost a snapshot."""
        async for message in messages:
            while not self._take_request():
                await asyncio.sleep(max(1 / self._rate, 0.01))
            yield message

    async def weighed(self, parts: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """The parts of updates, for as long as those that wait for their last fit the limit."""
        held = 0
        try:
            async for part in parts:
                change = part.ByteSize() if part.frame.more else -held
                held, self._buffered = held + change, self._buffered + change
                if change > 0 and self._buffered > self._most_mib * 2**20:
                    what = f"has over {self._most_mib} MiB of updates unfinished"
                    raise self._refusal(what, "buffered_mib", Reason.TOO_LARGE)
                yield part
        finally:
            self._buffered -= held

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
