"""Where committed updates wait for a stream's reader, within limits."""

import asyncio
from collections import deque
from dataclasses import dataclass

from google.protobuf.message import Message

from ganger.errors import GangerError, Reason

MAX_BACKLOG_BYTES = 16 * 2**20
"""What may wait behind the update that a reader is on. A snapshot is cheaper than more."""
MAX_USER_BACKLOG_BYTES = 64 * 2**20
"""Over all the streams of one user. Past it, any that would get more than a little is dropped."""
SLIGHT_BACKLOG_BYTES = 2**16


@dataclass
class Backlog:
    """What waits in some mailboxes together."""

    size: int = 0


class Mailbox:
    """The committed updates that wait to go out on one link."""

    def __init__(self, shared: Backlog | None = None) -> None:
        self._shared = shared or Backlog()
        self._updates: deque[tuple[Message, int]] = deque()
        self._bytes = 0
        self._in_hand = 0
        """The size of the update that the reader is on, which is in memory until it is done."""
        self._ready = asyncio.Event()
        self.error: GangerError | None = None
        self.heard = False
        """The core has accepted an update from the other end."""

    def put(self, update: Message, size: int) -> None:
        crowded = self._shared.size > MAX_USER_BACKLOG_BYTES
        behind = self._bytes - self._in_hand
        if behind > MAX_BACKLOG_BYTES or (crowded and behind + size > SLIGHT_BACKLOG_BYTES):
            self.empty()
            self.close(GangerError(Reason.TOO_SLOW, "the reader fell too far behind its stream"))
        elif self.error is None:
            self._updates.append((update, size))
            self._weigh(size)
            self._ready.set()

    def empty(self) -> None:
        self._updates.clear()
        self._weigh(self._in_hand - self._bytes)

    def leave(self) -> None:
        """The reader has gone."""
        self._in_hand = 0
        self.empty()

    def close(self, error: GangerError) -> None:
        self.error = self.error or error
        self._ready.set()

    async def get(self) -> Message:
        """The next update; after the last, raises the error that closed the link."""
        self._weigh(-self._in_hand)
        self._in_hand = 0
        while not self._updates:
            if self.error is not None:
                raise self.error
            self._ready.clear()
            await self._ready.wait()
        update, self._in_hand = self._updates.popleft()
        return update

    def _weigh(self, change: int) -> None:
        self._bytes += change
        self._shared.size += change
