"""Whose turn it is: down the tree by the queues' order, then by the leaf's order of jobs."""

from collections import defaultdict
from heapq import heappop, heappush
from itertools import count
from typing import Any

from ganger_scheduler.engine.state.accounts import Account
from ganger_scheduler.engine.state.waitlist import Line
from ganger_scheduler.queues import QueueOrder


class Turns:
    """A heap for each queue, of its children or lines that have something to try."""

    def __init__(self, *, borrowing: bool = False) -> None:
        self._borrowing = borrowing
        self._heaps: defaultdict[Account | None, list[Any]] = defaultdict(list)
        self._queued: set[Account | Line] = set()
        self._unranked: dict[Account, None] = {}
        self._serial = count()

    def add(self, line: Line) -> None:
        if line.entries and line not in self._queued:
            self._queued.add(line)
            heappush(self._heaps[line.account], (line.entries[0].rank, next(self._serial), line))
            self._unranked[line.account] = None

    def next(self) -> Line | None:
        """Take out the line that goes first. Its queues are ranked anew before the next turn."""
        while True:
            self._rank()
            account: Account | None = None
            if not self._heaps[None]:
                return None
            while account is None or account.children:
                account = heappop(self._heaps[account])[-1]
                self._queued.remove(account)
            rank, _, line = heappop(self._heaps[account])
            self._queued.remove(line)
            self._unranked[account] = None
            if line.entries and line.entries[0].rank <= rank:
                return line  # type: ignore[no-any-return]
            self.add(line)

    def _rank(self) -> None:
        for leaf in self._unranked:
            for account in leaf.chain:
                if account not in self._queued and self._heaps[account]:
                    self._queued.add(account)
                    entry = (self._standing(account), next(self._serial), account)
                    heappush(self._heaps[account.parent], entry)
        self._unranked.clear()

    def _standing(self, account: Account) -> tuple[object, ...]:
        """Lowest use over guarantee first, and queues with no guarantee last."""
        if account.parent is None or len(account.parent.children) == 1:
            return (account.pool.name,)
        load = account.load(with_borrowed=self._borrowing)
        fraction = account.fraction
        use = [round(share / fraction, 9) for share in load] if fraction else load
        priority: tuple[object, ...] = ()
        if account.parent.queue.queue_order is QueueOrder.PRIORITY_UTILIZATION:
            priority = (not fraction or max(use, default=0) >= 1, -account.queue.priority)
        return (*priority, not fraction, use, -fraction, account.order)
