"""When waiting work will start: a copy of the engine is run ahead on the time limits."""

import heapq
import math
from dataclasses import replace

from ganger_scheduler.engine.admission.demands import DemandChanges
from ganger_scheduler.engine.cycle.cycle import Cycle
from ganger_scheduler.engine.outputs import Grant, GrantState, Stop, StopCause, StoredDemand
from ganger_scheduler.engine.recovery.restore import restore, wait_record_of
from ganger_scheduler.engine.state import inventory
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
    """The future if every job runs to its time limit, and nothing else comes or ends."""

    def __init__(self, original: ClusterState) -> None:
        self.cluster = cluster = ClusterState(
            original.config, original.policies, original.signal_victims
        )
        self.starts: dict[str, float] = {}
        """When each demand gets its next grant."""
        self.ended: dict[str, str] = {}
        """Why each demand that times out or expires does so."""
        self.at_rest = False
        """Nothing more will happen, so what waits now waits for work with no time limit."""
        self._demands = DemandChanges(cluster)
        self._cycle = Cycle(cluster, self._demands)
        self._kills: list[tuple[float, int]] = []
        self._next = cluster.now = original.now
        self._copy(original)

    def has_settled(self, demand_id: str) -> bool:
        """Whether going on would tell nothing more of a demand's start."""
        return self.at_rest or demand_id in self.starts or demand_id not in self.cluster.jobs

    def step(self) -> int:
        """Go on to the next thing that happens. Returns the effort."""
        cluster, now = self.cluster, self._next
        for partition in list(cluster.partitions.values()):
            while partition.timed and partition.timed[0][0] <= now:
                self._finish(partition.timed[0][2].job)
        while self._kills and self._kills[0][0] <= now:
            if task := cluster.tasks.get(heapq.heappop(self._kills)[1]):
                cluster.end(task)
                cluster.requeue(task.job)
        decisions = self._cycle.run(now, MAX_SIZE)
        for grant in decisions.granted:
            self.starts.setdefault(grant.demand_id, now)
        self.ended.update((verdict.demand_id, verdict.message) for verdict in decisions.verdicts)
        for grant in decisions.changed:
            self._expect_end(grant)
        times = [
            partition.timed[0][0] for partition in cluster.partitions.values() if partition.timed
        ]
        times += [self._kills[0][0]] if self._kills else []
        times += [] if decisions.next_time is None else [decisions.next_time]
        self._next = min(times, default=math.inf)
        self.at_rest = self._next == math.inf
        # The dear part of a step is forecasts for reservations, which go over the timed tasks.
        looked_at = sum(len(partition.timed) for partition in cluster.partitions.values())
        return 10 + len(decisions.changed) + looked_at + 2 * len(cluster.waitlist.wait_classes)

    def _finish(self, job: Job) -> None:
        if not job.gone:
            self._demands.remove(job, Stop(StopCause.OWNER, ""))
        for task in list(job.tasks):
            self.cluster.end(task)
        self.cluster.requeue(job)

    def _expect_end(self, grant: Grant) -> None:
        if grant.state is GrantState.REVOKED:
            kill_time = grant.stop.kill_time if grant.stop else None
            heapq.heappush(self._kills, (max(kill_time or 0, self.cluster.now), grant.id))

    def _copy(self, original: ClusterState) -> None:
        cluster = self.cluster
        nodes = [inventory.put_node(cluster, m.spec) for m in original.nodes.values()]
        cluster.last_grant_id = original.last_grant_id
        grants = [task.grant for task in original.tasks.values()]
        restore(cluster, self._demands, map(_stored, original.jobs.values()), grants)
        for node in nodes:
            self._cycle.node_evictions.watch(node)
        for grant in grants:
            self._expect_end(grant)
        cluster.last_serial, cluster.pending.wake_times = (
            original.last_serial,
            original.pending.wake_times.copy(),
        )


def _stored(job: Job) -> StoredDemand:
    demand = job.demand
    if any(group.done for group in job.slot_groups):
        requests = tuple(
            replace(group.request, done=frozenset(group.done)) for group in job.slot_groups
        )
        demand = replace(demand, requests=requests)
    return StoredDemand(demand, job.verdict, job.started, wait_record=wait_record_of(job))


def _asks_little(cluster: ClusterState) -> bool:
    """One step may start all that waits."""
    groups = [group for job in cluster.jobs.values() for group in job.slot_groups]
    return len(groups) <= 2 * MAX_SIZE and sum(group.needed for group in groups) <= 10 * MAX_SIZE


class Projector:
    """Shares one projection between all who ask, and rations the effort."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._projection: Projection | None = None
        self._made: tuple[object, float] = (None, 0.0)
        self._credit, self._credited_at = 2.0 * MAX_EFFORT, 0.0

    def until_start(self, job: Job) -> Projection | None:
        """One that has gone as far towards a job's start as can be afforded."""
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
            self._projection, self._made = Projection(cluster), (state, cluster.now)
        elif age >= STALE_SECONDS:
            self._projection, self._made = None, (None, 0.0)
        return self._projection
