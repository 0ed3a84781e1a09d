"""Runs a clone of the engine into the future, in the place of the jobs' owners and the nodes."""

import heapq
import math
from collections.abc import Iterable

from ganger_scheduler.engine.admission.demands import Deadlines, DemandChanges
from ganger_scheduler.engine.cycle.cycle import Cycle
from ganger_scheduler.engine.outputs import Decisions, GrantState, Stop, StopCause
from ganger_scheduler.engine.state.cluster import ClusterState
from ganger_scheduler.engine.state.jobs import GrantedTask, Job


class RunAhead:
    """The future if no job comes, each runs to its time limit, and tasks take all their grace."""

    def __init__(
        self, cluster: ClusterState, demands: DemandChanges, cycle: Cycle, now: float
    ) -> None:
        self.cluster = cluster
        self.next_time = now
        """When the next step is due. It is infinite once nothing more will happen."""
        self.marked: dict[int, Stop] = {}
        """The notice of each marked grant."""
        self._demands = demands
        self._cycle = cycle
        self._limits: Deadlines = []
        self._kills: list[tuple[float, int]] = []
        self._follow(cluster.tasks.values())

    @property
    def has_stopping_tasks(self) -> bool:
        return bool(self._kills)

    def step(self, effort: float = math.inf, *, coarse: bool = False) -> Decisions:
        """Go on to `next_time`, and decide. `effort` is as in `Engine.advance`.

        A real scheduler decides between a job's stop and the end of its tasks, however soon they
        go. A `coarse` step saves that decision where both come at one time.
        """
        cluster, now = self.cluster, self.next_time
        self._end_tasks(now)
        while self._next_limit() <= now:
            self._stop(heapq.heappop(self._limits)[2])
        if coarse:
            self._end_tasks(now)
        decisions = self._cycle.run(now, effort)
        for grant in decisions.removed:
            self.marked.pop(grant.id, None)
        self._follow(cluster.tasks_of(grant.id for grant in decisions.changed))
        next_kill = self._kills[0][0] if self._kills else math.inf
        wake_time = math.inf if decisions.next_time is None else decisions.next_time
        self.next_time = max(now, min(self._next_limit(), next_kill, wake_time))
        return decisions

    def _end_tasks(self, now: float) -> None:
        while self._kills and self._kills[0][0] <= now:
            if task := self.cluster.tasks.get(heapq.heappop(self._kills)[1]):
                self.cluster.end(task)

    def _stop(self, job: Job) -> None:
        end = job.end_time()
        self._demands.remove(job, Stop(StopCause.OWNER, "its time is up", end))
        for task in job.tasks:
            heapq.heappush(self._kills, (end, task.grant.id))

    def _next_limit(self) -> float:
        while self._limits:
            time, _, job = self._limits[0]
            if job.is_running and job.stop_time() == time:
                return time
            heapq.heappop(self._limits)
        return math.inf

    def _follow(self, tasks: Iterable[GrantedTask]) -> None:
        running: dict[Job, None] = {}
        for task in tasks:
            grant = task.grant
            self.marked.pop(grant.id, None)
            if grant.state is GrantState.REVOKED:
                kill_time = grant.stop.kill_time if grant.stop else None
                heapq.heappush(self._kills, (kill_time or 0, grant.id))
            else:
                running[task.job] = None
                if grant.stop:
                    self.marked[grant.id] = grant.stop
        for job in running:
            if (time := job.stop_time()) < math.inf:
                heapq.heappush(self._limits, (time, job.serial, job))
