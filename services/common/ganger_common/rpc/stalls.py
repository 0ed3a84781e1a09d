"""Bounds what a service holds for the relayed streams of one user that are not being read.

A stream that waits for its reader keeps its buffers full at every hop behind it. A user may have
some such streams for any length of time, as under a pager. Any further one is ended if it waits.
"""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ganger.duplex import input_pieces
from ganger.errors import GangerError, Reason
from ganger.v1.task_pb2 import ExecInput, LogChunk
from ganger_common.identity import Identity, Role
from ganger_common.rpc.streams import in_background

MAX_STALLED = 32
"""Of each kind: logs, commands' output, and commands' input."""
LOG_SECONDS = 1.0
"""Short, since its reader goes on from the same offset and loses nothing."""
COMMAND_SECONDS = 30.0
MAX_INPUT_BYTES = 2**20
_PIECE_BYTES = 2**14
"""gRPC keeps the last message of a stream that has been ended, until it is read."""
T = TypeVar("T")


class Stalls:
    """Counts each user's relayed streams that wait for a reader, and ends those past the limit."""

    def __init__(self) -> None:
        self._waiting: Counter[Hashable] = Counter()

    def log(
        self, reader: Identity, chunks: AsyncGenerator[LogChunk, None]
    ) -> AsyncGenerator[LogChunk, None]:
        if reader.role is Role.SERVICE:  # A service counts for each of its own users.
            return chunks
        return self._passed_on((reader.account, "log"), chunks, LOG_SECONDS, _log_pieces)

    def output(self, reader: Identity, outputs: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        if reader.role is Role.SERVICE:
            return outputs
        key = (reader.account, "output")
        return self._passed_on(key, outputs, COMMAND_SECONDS, lambda output: [output])

    async def put_input(
        self, user: str, given: ExecInput, queue: asyncio.Queue[ExecInput | None]
    ) -> None:
        """Wait until a command in a task of this user's has taken it."""
        for piece in checked_input(given):
            with self._counted((user, "input")) as is_extra:
                try:
                    async with asyncio.timeout(COMMAND_SECONDS if is_extra else None):
                        await queue.put(piece)
                except TimeoutError:
                    raise _too_slow("the command does not read its input") from None

    async def _passed_on(
        self,
        key: Hashable,
        source: AsyncGenerator[T, None],
        seconds: float,
        cut: Callable[[T], Iterable[T]],
    ) -> AsyncGenerator[T, None]:
        pieces: deque[T] = deque()
        closing: asyncio.Task[None] | None = None

        def give_up() -> None:
            """At once, for this generator does not run again until the reader reads."""
            nonlocal closing
            pieces.clear()
            closing = in_background(source.aclose())

        try:
            async for message in source:
                with self._counted(key) as is_extra:
                    if not is_extra:
                        yield message
                        continue
                    pieces.extend(cut(message))
                    del message
                    while pieces:
                        timer = asyncio.get_running_loop().call_later(seconds, give_up)
                        try:
                            yield pieces.popleft()
                        finally:
                            timer.cancel()
                if closing is not None:
                    raise _too_slow("the stream was not read")
        finally:
            await (closing or source.aclose())

    @contextmanager
    def _counted(self, key: Hashable) -> Iterator[bool]:
        """Gives whether the user has as many streams waiting as they may."""
        if self._waiting[key] >= MAX_STALLED:
            yield True
            return
        self._waiting[key] += 1
        try:
            yield False
        finally:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key]


def checked_input(given: ExecInput) -> Iterator[ExecInput]:
    if given.ByteSize() > MAX_INPUT_BYTES + 64:  # With room for its other fields.
        message = f"a message of input may have {MAX_INPUT_BYTES >> 20} MiB: send it in parts"
        raise GangerError(Reason.TOO_LARGE, message)
    return input_pieces(given)


def _log_pieces(chunk: LogChunk) -> Iterator[LogChunk]:
    data = chunk.data
    for start in range(0, max(len(data), 1), _PIECE_BYTES):
        yield LogChunk(
            offset=chunk.offset + start,
            data=data[start : start + _PIECE_BYTES],
            gap_cause="" if start else chunk.gap_cause,
            log_size=chunk.log_size,
        )


def _too_slow(what: str) -> GangerError:
    return GangerError(Reason.TOO_SLOW, f"{what}, and its user has {MAX_STALLED} more like it")
