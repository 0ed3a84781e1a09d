"""Keeps later work from starving a waiting gang.

Work that can be called in again goes ahead as a loan, and needs no plan. For the rest, the gang's
start is forecast: work may use its room only if a time limit ends the work before then.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ganger_scheduler.engine.limits import is_eager, limit_in_the_way
from ganger_scheduler.engine.placement.propose import fits
from ganger_scheduler.engine.preemption.eligibility import Right, is_entitled, is_later, is_safe
from ganger_scheduler.engine.reservations.gang_start import Forecast, forecast
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.jobs import LONG_PATIENCE, PATIENCE, Job, Task
from ganger_scheduler.engine.state.nodes import Machine
from ganger_scheduler.engine.state.obstacles import Why
from ganger_scheduler.engine.state.shapes import Unit
from ganger_scheduler.engine.state.waitlist import Line

MAX_GANGS = 8
MAX_SINGLES = 1
"""Reservations in each partition. The jobs behind these get theirs as these start."""
FEW_LOANS = 32


class Reservations:
    """The reservations of one pass."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._holders: dict[Line, Job] | None = None
        self._forecasts: dict[Job, Forecast | None] = {}

    def holders(self) -> dict[Line, Job]:
        """The gangs that have a reservation, oldest first."""
        if self._holders is None:
            counts: defaultdict[tuple[str, bool], int] = defaultdict(int)
            self._holders = {}
            for line in sorted(
                self._cluster.waitlist.new, key=lambda line: line.entries[0].job.age
            ):
                single = line.unit.size == 1
                most = MAX_SINGLES if single else MAX_GANGS
                if counts[line.unit.partition, single] < most and self._deserves(line):
                    counts[line.unit.partition, single] += 1
                    self._holders[line] = line.entries[0].job
        return self._holders

    def note_missed_turn(self, line: Line, job: Job) -> None:
        if job.reserved_at is None:
            job.reserved_at, job.missed_turn_at = self._cluster.last_serial, self._cluster.now
            self._cluster.restanding[job] = None
            if line.unit.size > 1 and not line.hopeless and not job.is_starving(self._cluster.now):
                self._cluster.stir_at(job.waits_since + PATIENCE)
            if self._holders is not None and self._deserves(line):
                self._holders = None

    def note_served(self, line: Line) -> None:
        if self._holders and line in self._holders:
            self._holders = None
            self._forecasts.clear()

    def ahead_of(self, job: Job, unit: Unit, *, borrowing: bool) -> list[Line]:
        """The lines whose reservations a unit must give way to."""
        cluster, lines = self._cluster, []
        for line, gang in self.holders().items():
            if gang is job or not line.entries:
                continue
            lends = borrowing and any(pool.name in line.unit.asks for pool in cluster.lenders)
            if not lends and not self._comes_after(job, unit, gang, line):
                continue
            # A gang that could start has not been passed over: its queue's turn is yet to come.
            if not gang.overtaken and not (
                fits(cluster, line.unit) and not limit_in_the_way(cluster, gang, line.unit)
            ):
                gang.overtaken, cluster.restanding[gang] = True, None
            if gang.overtaken:
                lines.append(line)
        return lines

    def binding(self, job: Job, ahead: list[Line]) -> Iterator[tuple[Job, Forecast]]:
        """The reservations that a job must keep out of."""
        now, limit, callable_ = self._cluster.now, job.longest_run, self._is_callable(job)
        if callable_ and limit is None:
            return
        for line in ahead:
            gang = line.entries[0].job
            if not (start := self._forecast(line)):
                continue
            if start.time < math.inf:
                if limit is None or now + limit > start.time:
                    yield gang, start
            elif not callable_ and (line.unit.size > 1 or gang.is_starving(now)):
                yield gang, start

    def is_loan(self, job: Job, ahead: list[Line]) -> bool:
        """Whether a job that starts now can be called in. Backfill cannot."""
        if not self._is_callable(job):
            return False
        if job.demand.time_limit is None:
            return len(self._cluster.waitlist.new) > (not job.tasks)
        starts = map(self._forecast, ahead)
        return bool(ahead) and not any(start and start.time < math.inf for start in starts)

    def would_delay_a_gang(self, job: Job, unit: Unit) -> bool:
        """Whether a job's time limit runs past the start of a gang that it must give way to."""
        return job.demand.time_limit is not None and any(
            self.binding(job, self.ahead_of(job, unit, borrowing=False))
        )

    def _is_callable(self, job: Job) -> bool:
        cluster = self._cluster
        return cluster.evicts and not cluster.config.queues[job.queue].preemption_disabled

    def _forecast(self, line: Line) -> Forecast | None:
        gang = line.entries[0].job
        if gang not in self._forecasts:
            self._forecasts[gang] = forecast(self._cluster, gang, line.unit)
        return self._forecasts[gang]

    def _comes_after(self, job: Job, unit: Unit, gang: Job, line: Line) -> bool:
        if unit.asks.keys().isdisjoint(line.unit.asks) or not is_later(
            job, gang, line.account, self._cluster.now
        ):
            return False
        # Work that would reclaim the room from the gang at once is ahead of it.
        return (
            job.queue == gang.queue
            or not is_entitled(self._cluster, job.queue, unit)
            or is_safe(self._cluster, gang, line.unit)
        )

    def _deserves(self, line: Line) -> bool:
        job = line.entries[0].job
        if job.reserved_at is None or not is_eager(self._cluster, line):
            return False
        pool = line.account.pool
        # The long wait is for loans. A reservation that can do without them comes sooner.
        patience = LONG_PATIENCE if self._cluster.evicts and not pool.timed else PATIENCE
        if line.unit.size > 1 or self._cluster.now >= job.missed_turn_at + patience:
            return True
        # A backlog would call in loans without end, but with a due time it needs none.
        if len(line.entries) > 1 and not pool.timed:
            return False
        return any(2 * amount > pool.largest(name) for name, amount in line.unit.asks[pool.name])


def await_single_tasks(cluster: Cluster) -> None:
    """See that a single task gets to call in its loans in time, even if nothing else happens."""
    heads = [
        line.entries[0].job
        for line in cluster.waitlist.new
        if line.account.pool.loans and line.unit.size == 1 and not line.hopeless
    ]
    times = [max(job.waits_since, job.missed_turn_at) + LONG_PATIENCE for job in heads]
    if to_come := [time for time in times if time > cluster.now]:
        cluster.stir_at(min(to_come))


def may_call_in(cluster: Cluster, line: Line, ended: list[Task] | None) -> bool:
    """Whether calling in loans, which was not enough before, is worth rehearsing again.

    Where that is dear, only the nodes on which tasks ended are looked at. This misses loans that
    become callable as their queue passes its guarantee, so a full look follows in time.
    """
    gang, pool = line.entries[0].job, line.account.pool
    for_room = line.obstacle is not None and line.obstacle.why is Why.NO_ROOM
    if (
        ended is None
        or line.called_in_for is not gang
        or not for_room
        or len(pool.loans) < FEW_LOANS
    ):
        return True
    right = None
    for task in ended:
        machine = task.machine
        if not _clears(
            machine, line, [t for t in machine.tasks if t.ticket > gang.waits_since_grant]
        ):
            continue
        right = right or Right(cluster, gang, line.unit, loans=True)
        if not right.ground(task) and _clears(machine, line, filter(right.ground, machine.tasks)):
            return True
    cluster.stir_at((cluster.now // PATIENCE + 1) * PATIENCE)
    return False


def _clears(machine: Machine, line: Line, tasks: Iterable[Task]) -> bool:
    room = machine.later()
    for task in tasks:
        room.give(task.shape, task.gpus)
    return any(room.copies(shape) for shape, _ in line.unit.members)
