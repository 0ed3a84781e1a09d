"""The order of a core's turns: advance, commit what it decided, then announce it and answer.

The asyncio shell and the fault simulation both follow this class, and add only the waiting.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from google.protobuf.message import Message

from ganger.errors import GangerError
from ganger_common.core.interface import Batch, Core, Link, Note

W = TypeVar("W")

RETRY_SECONDS = 0.2
"""How long after a failed turn the next one starts, unless an event comes first."""
SILENT_SECONDS = 0.1
"""How long rows that nothing waits on, such as deletions, may wait to share a commit."""


@dataclass
class Turn:
    decisions: Batch
    """What the core decided. The writes must be on disk before `Turns.finish`."""
    deadline: float | None
    """When the next turn is due, unless an event comes first."""


class Turns(Generic[W]):
    """Says what each commit holds, and which callers it answers.

    A waiter is the shell's own handle on a caller, whose answer may show all that the core has
    decided so far.
    """

    def __init__(
        self,
        send: Callable[[Link, Message | GangerError], None],
        perform: Callable[[object], None],
        log: Callable[[list[Note]], None],
        answer: Callable[[W, GangerError | None], None],
    ) -> None:
        self._send = send
        self._perform = perform
        self._log = log
        self._answer = answer
        self._for_next_turn: list[W] = []
        self._for_this_turn: list[W] = []
        self._silent_until: float | None = None

    def wait(self, waiter: W) -> None:
        """A commit that is running may lack the caller's event, so the next one answers."""
        self._for_next_turn.append(waiter)

    def begin(self, core: Core, now: float, *, last: bool = False) -> Turn:
        """End each turn with `finish` or `fail` before the next. The `last` holds nothing back."""
        self._for_this_turn, self._for_next_turn = self._for_next_turn, []
        deadline = core.advance(now)
        if core.out.silent and not self._for_this_turn and not last:
            if self._silent_until is None:
                self._silent_until = now + SILENT_SECONDS
            if now < self._silent_until:
                due = math.inf if deadline is None else deadline
                return Turn(Batch(), min(self._silent_until, due))
        self._silent_until = None
        return Turn(core.out.take(), deadline)

    def finish(self, turn: Turn) -> None:
        """Announce a turn whose writes are on disk."""
        for link, message in turn.decisions.messages:
            self._send(link, message)
        notes = []
        for effect in turn.decisions.effects:
            if isinstance(effect, Note):
                notes.append(effect)
            else:
                self._perform(effect)
        if notes:
            self._log(notes)
        waiters, self._for_this_turn = self._for_this_turn, []
        for waiter in waiters:
            self._answer(waiter, None)

    def fail(self, fault: GangerError) -> None:
        """Memory is ahead of the disk, so no answer holds. The caller must rebuild the core."""
        waiters = self._for_this_turn + self._for_next_turn
        self._for_this_turn, self._for_next_turn, self._silent_until = [], [], None
        for waiter in waiters:
            self._answer(waiter, fault)
