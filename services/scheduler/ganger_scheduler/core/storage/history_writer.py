"""The history: a row for each demand, run and state of a node, written when it is over.

The core only writes these rows. What is not over yet is in its `Snapshot`.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from ganger.v1.demand_pb2 import Demand
from ganger.v1.grant_pb2 import STOP_CAUSE_NODE_LOST
from ganger.v1.scheduler_pb2 import NodeCapacity
from ganger_common.core.interface import Outbox, Stored, Table
from ganger_common.settings import SchedulerSettings
from ganger_scheduler.core import convert
from ganger_scheduler.core.storage.tables import (
    COUNTERS,
    PAST_DEMANDS,
    PAST_NODES,
    PAST_RUNS,
    counter,
)
from ganger_scheduler.engine import Grant, GrantState, Slot, StopCause

IDS_PER_SECOND = 10**6
TOGETHER_SECONDS = 5
"""Equal tasks that started together share a row if they end in the same stretch of this length."""
MAX_BODY_BYTES = 2**14
TRIM_ROWS, TRIM_SECONDS = 10_000, 86400
"""The history is trimmed when a row is written after this many others, or after this long."""
TRIM = "trim the history"
"""The effect that asks the shell for it."""

_NOT_LOST = (StopCause.OWNER, StopCause.EXPIRED)


class HistoryWriter:
    """Writes the history's rows as demands, grants and states of nodes end."""

    def __init__(
        self, stored: Stored, out: Outbox, settings: SchedulerSettings, now: float
    ) -> None:
        self.now = now
        """The core keeps this up to date."""
        self.kept_from_time = counter(stored, "kept_from")
        self._out = out
        self._last_id = self._reserved_id = counter(stored, "past")
        self._rows_per_trim = min(TRIM_ROWS, settings.history_rows // 10 + 1)
        self._rows_to_trim, self._trim_time = self._rows_per_trim, now + TRIM_SECONDS
        self._recent: dict[tuple[str, str, float, int], tuple[int, int, float]] = {}
        """The rows that more tasks may join: the id, tasks and mean end of each."""
        self._recent_from = now

    def demand_ended(self, serial: int, body: Demand, queue: str, start_time: float | None) -> None:
        row = start_time, self.now, serial, queue, body.user, body.create_time
        if len(kept := body.SerializeToString(deterministic=True)) > MAX_BODY_BYTES:
            brief = Demand(id=body.id, name=body.name, user=body.user, create_time=body.create_time)
            kept = brief.SerializeToString()
        self._out.put(PAST_DEMANDS, self._next_id(), *row, kept)

    def grants_ended(self, grants: Iterable[Grant], done: Iterable[Slot]) -> None:
        now, recent, finished = self.now, self._recent, set(done)
        if not 0 <= now - self._recent_from < TOGETHER_SECONDS:
            self._recent_from = now
            recent.clear()
        for grant in grants:
            slot = grant.demand_id, grant.attempt, grant.request_id, grant.index
            lost_to = 0 if slot in finished else _lost_to(grant)
            start, resources = grant.create_time, resources_text(grant.resources)
            key = grant.demand_id, resources, start, lost_to
            row_id, tasks, end = recent.get(key) or (self._next_id(), 0, now)
            tasks += 1
            end += (now - end) / tasks
            recent[key] = row_id, tasks, end
            whose = int(grant.demand_id), grant.queue, grant.user
            self._out.put(
                PAST_RUNS, row_id, start, max(start, end), *whose, resources, tasks, lost_to
            )

    def node_changed(self, was: NodeCapacity, start_time: float) -> None:
        body = was.SerializeToString(deterministic=True)
        self._out.put(PAST_NODES, self._next_id(), start_time, self.now, body)

    def seal(self) -> int:
        """Return the last id, and change no row up to it from now on."""
        self._recent.clear()
        return self._last_id

    def forget(self, table: Table, ids: Sequence[int], end_time: float) -> None:
        """Drop the oldest rows of a table. `end_time` is the latest of their ends."""
        self._recent.clear()
        for row_id in ids:
            self._out.delete(table, row_id)
        self.kept_from_time = max(self.kept_from_time, int(end_time) + 1)
        self._out.put(COUNTERS, "kept_from", self.kept_from_time)

    def _next_id(self) -> int:
        self._rows_to_trim -= 1
        if not self._rows_to_trim or self.now >= self._trim_time:
            self._rows_to_trim, self._trim_time = self._rows_per_trim, self.now + TRIM_SECONDS
            self._out.effect(TRIM)
        self._last_id = max(self._last_id + 1, int(self.now * IDS_PER_SECOND))
        if self._last_id > self._reserved_id:
            # A minute's worth at a time, so that most commits need not store the counter.
            self._reserved_id = self._last_id + 60 * IDS_PER_SECOND
            self._out.put(COUNTERS, "past", self._reserved_id)
        return self._last_id


def _lost_to(grant: Grant) -> int:
    """What took the work of a grant that left its slot undone, if anything did."""
    if grant.state is not GrantState.REVOKED or grant.stop is None:
        return STOP_CAUSE_NODE_LOST  # Nobody stopped its task, so it vanished.
    return 0 if grant.stop.cause in _NOT_LOST else convert.STOP_CAUSES[grant.stop.cause]


def resources_text(resources: Mapping[str, float]) -> str:
    return _json_object(tuple(resources.items()))


@lru_cache(maxsize=1024)
def _json_object(items: tuple[tuple[str, float], ...]) -> str:
    held = {name: amount for name, amount in items if amount}
    return json.dumps(held, separators=(",", ":"), ensure_ascii=False, sort_keys=True)
