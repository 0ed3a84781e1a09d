"""What `advance` does, in order."""

import heapq
import math

from ganger.units import format_duration
from ganger_scheduler.engine.admission.demands import Demands
from ganger_scheduler.engine.cycle.scheduling_pass import Pass
from ganger_scheduler.engine.limits import limit_in_the_way
from ganger_scheduler.engine.outputs import Decisions, DemandState, StopCause
from ganger_scheduler.engine.placement.propose import Reach, propose
from ganger_scheduler.engine.preemption import claims
from ganger_scheduler.engine.preemption.node_evictions import Pressure
from ganger_scheduler.engine.reservations.holders import await_single_tasks
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.jobs import Job, Task

MAX_PASSES = 8
"""One pass can upset what it has passed, so they repeat until one leaves nothing to do."""


class Cycle:
    def __init__(self, cluster: Cluster, demands: Demands) -> None:
        self._cluster = cluster
        self._demands = demands
        self.pressure = Pressure(cluster)
        self._epoch = -1

    def run(self, now: float, effort: float = math.inf) -> Decisions:
        cluster = self._cluster
        now = cluster.now = max(now, cluster.now)
        while cluster.alarms and cluster.alarms[0] <= now:
            del cluster.alarms[0]
            cluster.stirred = True
        cluster.effort_left = effort
        cluster.refile_waiting()
        for pool in cluster.pools.values():
            pool.review_mix()
        self._expire()
        next_time = now
        for _ in range(MAX_PASSES):
            self._pass()
            victims_due = claims.revoke_due(cluster)
            if cluster.effort_left <= 0:
                break
            self._time_out()
            if not (cluster.stirred or cluster.waitlist.awake or cluster.wounded):
                if cluster.waitlist.new and not cluster.alarms:
                    await_single_tasks(cluster)
                alarm = cluster.alarms[0] if cluster.alarms else math.inf
                next_time = min(
                    victims_due, alarm, self.pressure.due, self._demands.next_deadline()
                )
                break
        decisions = cluster.journal.flush()
        decisions.next_time = next_time if next_time < math.inf else None
        return decisions

    def _pass(self) -> None:
        cluster = self._cluster
        if self._epoch != cluster.epoch:
            self._epoch = cluster.epoch
            for pool in cluster.pools.values():
                pool.settle()
            for line in cluster.waitlist.lines.values():
                line.hopeless = False
                cluster.waitlist.wake(line)
        stirred = cluster.stirred or bool(cluster.ended) or self.pressure.due <= cluster.now
        if stirred:
            self.pressure.review()
            claims.review(cluster)
        while cluster.wounded:
            self._mend(cluster.wounded.popitem()[0])
        ended = None if cluster.stirred else cluster.ended
        cluster.stirred, cluster.ended = False, []

        if cluster.waitlist.lines or cluster.first_served or cluster.restarting:
            self._serve(stirred, ended)

        for task in cluster.reprieved:
            if task in self.pressure.doomed:
                cluster.mark(task, self.pressure.notice(task))
            else:
                cluster.unmark(task)
        cluster.reprieved.clear()

    def _serve(self, stirred: bool, ended: list[Task] | None) -> None:
        cluster = self._cluster
        serving, last_grant_id = Pass(cluster), cluster.last_grant_id
        for job, units in list(cluster.first_served.items()):
            serving.serve_first(job, units)
            del cluster.first_served[job]
        for job in cluster.restarting:
            claims.hold_for_restart(cluster, job)
        cluster.restarting.clear()
        if stirred and cluster.waitlist.lines:
            serving.wake_sleepers(ended)
        serving.serve()
        if cluster.last_grant_id != last_grant_id:
            # New grants may move the room that is reserved, and so let in what it kept out.
            cluster.waitlist.wake_all(cluster.waitlist.for_any_change)

    def _mend(self, job: Job) -> None:
        """Replace a running gang's missing members now, or stop the rest."""
        cluster, missing = self._cluster, job.missing()
        if job.gone or job.stopping or not missing or not job.tasks:
            return
        unit = cluster.catalogue.unit(tuple((part.shape, count) for part, count in missing))
        home = not limit_in_the_way(cluster, job, unit, settled=True)
        spots = None
        if home or unit.asks.keys() == {""}:
            spots = propose(cluster, unit, (), Reach(home, lenders=True))
        if spots and cluster.occupy(spots):
            oldest = next(iter(job.tasks))
            cluster.issue(job, missing, spots, loan=oldest.grant.loan, ticket=oldest.ticket)
            return
        message = "another task of the gang went, and there was no room to replace it"
        stop = cluster.stop_now(StopCause.GANG_BROKEN, message, cluster.grace_of(job))
        for task in job.tasks:
            cluster.revoke(task, stop)
        cluster.refile(job)

    def _expire(self) -> None:
        if not self._demands.expiries:
            return
        for job in self._demands.pop_due(self._demands.expiries):
            # Its owner ends the run at its time limit. This bounds an owner that does not.
            latest = job.run_since + job.lifetime
            if job.is_running and job.keeps_time_limit and job.spared_until <= self._cluster.now:
                job.spared_until, self._cluster.restanding[job] = latest, None
            if job.spared_until > self._cluster.now:
                heapq.heappush(self._demands.expiries, (job.spared_until, job.serial, job))
                continue
            lifetime = format_duration(job.lifetime)
            message = f"queue {job.queue} ends a job {lifetime} after it was submitted"
            self._demands.end(job, DemandState.EXPIRED, message)

    def _time_out(self) -> None:
        demands = self._demands
        if not demands.timeouts:
            return
        for job in demands.pop_due(demands.timeouts):
            if job.claims:
                # Its victims have had notice, and must not have had it for nothing.
                heapq.heappush(demands.timeouts, (self._cluster.now + 1, job.serial, job))
            elif not job.started:
                waited = format_duration(job.demand.schedule_timeout or 0)
                demands.end(job, DemandState.REJECTED, f"it did not start within {waited}")
