"""One pass over the waiting work: each line in turn is placed, makes a claim, or goes to sleep."""

from ganger_scheduler.engine.limits import (
    beyond_maximum,
    limit_in_the_way,
    parallel_limit_in_the_way,
)
from ganger_scheduler.engine.ordering.turns import Turns
from ganger_scheduler.engine.placement.propose import (
    HOME,
    Keep,
    Reach,
    could_ever_fit,
    may_fit,
    propose,
)
from ganger_scheduler.engine.preemption import claims
from ganger_scheduler.engine.preemption.eligibility import (
    INSIDE,
    Right,
    Rights,
    is_entitled,
    preempts_inside,
)
from ganger_scheduler.engine.preemption.victims import Plan, rehearse
from ganger_scheduler.engine.reservations.gang_start import breaks_ceilings
from ganger_scheduler.engine.reservations.holders import Reservations, may_call_in
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.jobs import Job, Task
from ganger_scheduler.engine.state.obstacles import NO_ROOM, Obstacle, Why
from ganger_scheduler.engine.state.waitlist import Entry, Line, Stage


class Pass:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waitlist = cluster.waitlist
        self._rights = Rights(cluster)
        self._reservations = Reservations(cluster)
        self._due: dict[Line, None] = {}
        """The lines whose turn is yet to come."""
        self._borrowing = False
        self._borrowers: list[Line] = []

    def serve_first(self, job: Job, units: int) -> None:
        """Let a job take up the claims that it had, before anyone else gets at their room."""
        while units and any(self._attempt(entry, first=True) for entry in list(job.entries)):
            units -= 1

    def wake_sleepers(self, ended: list[Task] | None) -> None:
        """Wake the lines for which freed room, or a right to evict, may have changed the answer.

        `ended` lists the tasks that ended, if that is all that happened.
        """
        cluster, waitlist = self._cluster, self._waitlist
        reach = Reach(lenders=bool(cluster.lenders))
        for unit, bed in waitlist.for_room.items():
            if bed and may_fit(cluster, unit, reach):
                waitlist.wake_all(bed)
        waitlist.wake_all(waitlist.for_any_change)
        if not cluster.config.preemption.enabled:
            return
        for leaf in waitlist.accounts:
            inside = preempts_inside(cluster, leaf)
            for line in leaf.lines:
                if not line.hopeless and (
                    inside or is_entitled(cluster, leaf.queue.path, line.unit)
                ):
                    waitlist.wake(line)
        if not any(pool.loans for pool in cluster.pools.values()):
            return
        for line in self._reservations.holders():
            if line.account.pool.loans and may_call_in(cluster, line, ended):
                waitlist.wake(line)

    def serve(self) -> None:
        self._take_turns()
        if self._borrowers:
            # A partition lends only what its own queues have left.
            self._borrowing = True
            for line in self._borrowers:
                if line.entries:
                    self._waitlist.wake(line)
            self._take_turns()

    def _take_turns(self) -> None:
        cluster, awake, due = self._cluster, self._waitlist.awake, self._due
        while len(awake) == 1 and cluster.effort_left > 0:
            self._turn(awake.popitem()[0])
        if not awake:
            return
        turns = Turns(borrowing=self._borrowing)
        while cluster.effort_left > 0:
            if len(awake) == 1 and not due:
                line: Line | None = awake.popitem()[0]
            else:
                for each in awake:
                    due[each] = None
                    turns.add(each)
                awake.clear()
                while (line := turns.next()) and line not in due:
                    pass
            if line is None:
                due.clear()
                return
            self._turn(line)
        self._waitlist.wake_all(due)

    def _turn(self, line: Line) -> bool:
        self._due.pop(line, None)
        self._waitlist.rise(line)
        return self._attempt(line.entries[0])

    def _attempt(self, entry: Entry, *, first: bool = False) -> bool:
        """Try to place a unit, or else to claim room for it. Says whether anything changed."""
        cluster, job, line = self._cluster, entry.job, entry.line
        unit = line.unit
        starts = line.stage is Stage.NEW and not first
        if starts and (obstacle := parallel_limit_in_the_way(cluster, line.account, job.user)):
            return self._sleep(entry, obstacle)
        obstacle = limit_in_the_way(cluster, job, unit)
        reach = self._reach(line, obstacle, self._borrowing or first)
        if reach and may_fit(cluster, unit, reach):
            ahead = self._ahead(job, line, reach.lenders) if not first else []
            if ahead is None:
                self._waitlist.wake(line)
                return False
            obstacle = self._place(entry, ahead, reach)
            if obstacle is None:
                self._reservations.note_served(line)
                return True
        obstacle = obstacle or NO_ROOM
        reach = None if self._borrowing or first else self._reach(line, obstacle, True)
        if reach and reach.lenders and may_fit(cluster, unit, reach):
            self._borrowers.append(line)
            line.obstacle = obstacle
            return False
        self._vet(line)
        if line.stage is Stage.NEW:
            self._reservations.note_missed_turn(line, job)
        if obstacle.why is not Why.RESERVED and not line.hopeless and self._claim(entry, first):
            self._reservations.note_served(line)
            return True
        return False if first else self._sleep(entry, obstacle)

    def _reach(self, line: Line, obstacle: Obstacle | None, borrow: bool) -> Reach | None:
        """Where a unit may be placed, given the limit that it met."""
        if line.stage is Stage.CLAIMING:
            return None
        limited = obstacle is not None and obstacle.account is not None
        if not (borrow and self._cluster.lenders and "" in line.unit.asks):
            return None if limited else HOME
        if limited and (
            len(line.unit.asks) > 1 or (obstacle and obstacle.why is Why.COORDINATOR_LIMIT)
        ):
            return None
        return Reach(home=not limited, lenders=True)

    def _ahead(self, job: Job, line: Line, borrowing: bool) -> list[Line] | None:
        """The gangs that a unit gives way to, or None if one has just used its turn to start."""
        if len(self._waitlist.new) <= (line.stage is Stage.NEW):
            return []
        ahead = self._reservations.ahead_of(job, line.unit, borrowing=borrowing)
        for other in ahead:
            if other in self._due and (self._turn(other) or other in self._waitlist.awake):
                return None
        return ahead

    def _place(self, entry: Entry, ahead: list[Line], reach: Reach) -> Obstacle | None:
        cluster, job, unit = self._cluster, entry.job, entry.line.unit
        keeps: list[Keep] = []
        spots = None
        # Forecasts are dear, so none is made beyond the first that keeps the unit out.
        for gang, start in self._reservations.binding(job, ahead) if ahead else ():
            if reach.home and breaks_ceilings(cluster, job, unit, start):
                return Obstacle(Why.RESERVED, gang=gang)
            keeps += start.keeps
            if not (spots := propose(cluster, unit, keeps, reach)):
                has_room = len(unit.members) == 1 or propose(cluster, unit, (), reach)
                return Obstacle(Why.RESERVED, gang=gang) if has_room else NO_ROOM
        spots = spots or propose(cluster, unit, (), reach)
        loan = self._reservations.is_loan(job, ahead)
        if spots and cluster.occupy(spots):
            cluster.issue(job, entry.members, spots, loan=loan)
            return None
        return NO_ROOM

    def _claim(self, entry: Entry, first: bool) -> bool:
        cluster, job, line = self._cluster, entry.job, entry.line
        settings = cluster.config.preemption
        if not settings.enabled or (job.is_going_in_circles(cluster.events) and not first):
            return False
        if not job.started and not first and job.give_up_time < cluster.now + settings.grace:
            return False
        plan = self._rehearse(entry, first)
        if settings.observe_only:
            self._observe(job, plan)
            return False
        if plan:
            # Room won inside a leaf is won by rank, and a gang of that leaf may not call it in.
            inside = any(victim.ground in INSIDE for victim in plan.victims)
            unlimited = job.demand.time_limit is None
            loan = unlimited and not inside and self._reservations.is_loan(job, [])
            claims.stake(cluster, job, line.unit, entry.members, plan, loan)
        return plan is not None

    def _rehearse(self, entry: Entry, first: bool) -> Plan | None:
        job, line, reservations = entry.job, entry.line, self._reservations
        reserved = line.stage is Stage.NEW and bool(line.account.pool.loans)
        if reserved and not first:
            holds = reservations.holders().get(line) is job
            reserved = holds and not reservations.would_delay_a_gang(job, line.unit)
        line.called_in_for = job if reserved else None
        for right in self._rights.ladder(job, line.unit, reserved=reserved):
            if plan := rehearse(right):
                return plan
        # Its victims may be on their way out already, whatever its rights are now.
        return rehearse(Right(self._cluster, job, line.unit)) if first else None

    def _observe(self, job: Job, plan: Plan | None) -> None:
        tasks = [task for victim in plan.victims for task in victim.tasks] if plan else []
        names = ", ".join(sorted({task.job.name for task in tasks})[:5])
        note = f"job {job.name} would evict {len(tasks)} task(s) of {names}" if tasks else ""
        if note and note != job.observed:
            self._cluster.journal.decisions.observed.append(note)
        job.observed = note

    def _vet(self, line: Line) -> None:
        """Find out whether a line is hopeless, so that it stands in nobody's way."""
        cluster, unit = self._cluster, line.unit
        if line.vetted == cluster.epoch:
            return
        line.vetted = cluster.epoch
        home = not beyond_maximum(cluster, line.account.queue.path, unit)
        reach = Reach(home, lenders=bool(cluster.lenders) and "" in unit.asks)
        line.hopeless = not (home or reach.lenders) or not could_ever_fit(cluster, unit, reach)
        if line.hopeless and line.account.splits_users:
            self._waitlist.wake_all(line.account.sleepers)

    def _sleep(self, entry: Entry, obstacle: Obstacle) -> bool:
        line, waitlist = entry.line, self._waitlist
        line.obstacle = obstacle
        waitlist.awake.pop(line, None)
        if line.hopeless:
            return False
        if obstacle.why is Why.PARALLEL_LIMIT:
            waitlist.sleep(line, waitlist.for_job_end)
        elif obstacle.why is Why.RESERVED:
            waitlist.sleep(line, waitlist.for_any_change)
        else:
            if obstacle.account:
                waitlist.sleep(line, obstacle.account.sleepers)
            if not obstacle.account or self._cluster.lenders:
                waitlist.sleep_for_room(line)
        return False
