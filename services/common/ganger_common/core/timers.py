"""Deadlines for a pure core."""

import heapq
import itertools
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class Timers(Generic[K]):
    """At most one deadline for each key."""

    def __init__(self) -> None:
        self._deadlines: dict[K, float] = {}
        self._heap: list[tuple[float, int, K]] = []
        self._order = itertools.count()

    def __contains__(self, key: K) -> bool:
        return key in self._deadlines

    def set(self, key: K, deadline: float | None) -> None:
        """Move a key's deadline, or cancel it with None."""
        if deadline is None:
            self._deadlines.pop(key, None)
        elif self._deadlines.get(key) != deadline:
            self._deadlines[key] = deadline
            heapq.heappush(self._heap, (deadline, next(self._order), key))
        # Cancelled entries wait in the heap for their time, which may be days away.
        if len(self._heap) > 2 * len(self._deadlines) + 1000:
            self._heap = [(at, next(self._order), live) for live, at in self._deadlines.items()]
            heapq.heapify(self._heap)

    def next(self) -> float | None:
        while self._heap:
            deadline, _, key = self._heap[0]
            if self._deadlines.get(key) == deadline:
                return deadline
            heapq.heappop(self._heap)
        return None

    def due(self, now: float) -> Iterator[K]:
        """Take out the keys whose time has come, earliest first."""
        while (deadline := self.next()) is not None and deadline <= now:
            key = heapq.heappop(self._heap)[2]
            del self._deadlines[key]
            yield key
