"""When waiting work will start: a clone of the engine is run ahead on the time limits."""

import math
from collections.abc import Callable

from ganger_scheduler.engine.lookahead.run_ahead import RunAhead
from ganger_scheduler.engine.state.cluster import ClusterState
from ganger_scheduler.engine.state.jobs import Job

MAX_SIZE = 3000
"""Nodes, jobs and tasks together."""
MAX_EFFORT = 15_000
"""For one answer. The engine has no clock, so work is counted, in units of some 20 µs."""
EFFORT_PER_SECOND = 5000
"""However often people ask, nine tenths of the scheduler's time are left for scheduling."""
KEEP_SECONDS = 60.0
STALE_SECONDS = 5.0


class Projection:
    """What a run ahead has shown so far of each demand."""

    def __init__(self, future: RunAhead) -> None:
        self._future = future
        self.cluster = future.cluster
        self.starts: dict[str, float] = {}
        """When each demand gets its next grant."""
        self.ended: dict[str, str] = {}
        """Why each demand that times out or expires does so."""

    @property
    def at_rest(self) -> bool:
        """Nothing more will happen, so what waits now waits for work with no time limit."""
        return self._future.next_time == math.inf

    def has_settled(self, demand_id: str) -> bool:
        """Whether going on would tell nothing more of a demand's start."""
        return self.at_rest or demand_id in self.starts or demand_id not in self.cluster.jobs

    def step(self) -> int:
        """Go on to the next thing that happens. Returns the effort."""
        cluster, decisions = self.cluster, self._future.step(MAX_SIZE, coarse=True)
        for grant in decisions.granted:
            self.starts.setdefault(grant.demand_id, cluster.now)
        self.ended.update((verdict.demand_id, verdict.message) for verdict in decisions.verdicts)
        # The dear part of a step is forecasts for reservations, which go over the timed tasks.
        looked_at = sum(len(partition.timed) for partition in cluster.partitions.values())
        return 10 + len(decisions.changed) + looked_at + 2 * len(cluster.waitlist.wait_classes)


def _asks_little(cluster: ClusterState) -> bool:
    """One step may start all that waits."""
    groups = [group for job in cluster.jobs.values() for group in job.slot_groups]
    return len(groups) <= 2 * MAX_SIZE and sum(group.needed for group in groups) <= 10 * MAX_SIZE


class Projector:
    """Shares one projection between all who ask, and rations the effort."""

    def __init__(self, cluster: ClusterState, run_clone_ahead: Callable[[], RunAhead]) -> None:
        self._cluster = cluster
        self._run_clone_ahead = run_clone_ahead
        self._projection: Projection | None = None
        self._made: tuple[object, float] = (None, 0.0)
        self._credit, self._credited_at = 2.0 * MAX_EFFORT, 0.0

    def __getstate__(self) -> dict[str, object]:
        """A clone leaves out the projection, or each would hold the one before it."""
        return vars(self) | {"_projection": None, "_made": (None, 0.0)}

    def until_start(self, job: Job) -> Projection | None:
        """A projection that has gone as far towards a job's start as can be afforded."""
        now, name = self._cluster.now, job.demand.id
        earned = (now - self._credited_at) * EFFORT_PER_SECOND
        self._credit, self._credited_at = min(self._credit + earned, 2 * MAX_EFFORT), now
        floor = max(self._credit - MAX_EFFORT, 0)
        if not (projection := self._current()):
            return None
        while self._credit > floor and not projection.has_settled(name):
            self._credit -= projection.step()
        return projection

    def _current(self) -> Projection | None:
        """Where a new one cannot be afforded, the last will do for a few seconds."""
        cluster = self._cluster
        state = (cluster.events, cluster.last_grant_id, len(cluster.tasks), len(cluster.claims))
        size = len(cluster.nodes) + len(cluster.jobs) + len(cluster.tasks)
        age = cluster.now - self._made[1]
        if age < KEEP_SECONDS and state == self._made[0]:
            return self._projection
        if size <= MAX_SIZE and self._credit >= MAX_EFFORT and _asks_little(cluster):
            self._credit -= 2 * size
            self._projection = Projection(self._run_clone_ahead())
            self._made = (state, cluster.now)
        elif age >= STALE_SECONDS:
            self._projection, self._made = None, (None, 0.0)
        return self._projection
