"""The engine's state, and the few changes from which every decision is made.

Nothing here chooses. Each change keeps nodes, accounts, the ledger and the waitlist in step.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable

from ganger_scheduler.engine.outputs import Grant, GrantState, Stop, StopCause
from ganger_scheduler.engine.state.accounts import Account, Usage
from ganger_scheduler.engine.state.amounts import add
from ganger_scheduler.engine.state.decision_log import Journal
from ganger_scheduler.engine.state.jobs import Claim, Job, Members, Task
from ganger_scheduler.engine.state.nodes import Machine, Spot
from ganger_scheduler.engine.state.partitions import Pool
from ganger_scheduler.engine.state.shapes import Catalogue, Shape
from ganger_scheduler.engine.state.waitlist import Stage, Waitlist
from ganger_scheduler.queues import ROOT, QueueConfig

KILLABLE = (StopCause.PREEMPTED, StopCause.NODE_SHRUNK)


class Cluster:
    def __init__(self, config: QueueConfig, signal_victims: bool) -> None:
        self.signal_victims = signal_victims
        self.now = 0.0
        self.pools: dict[str, Pool] = {}
        self.machines: dict[str, Machine] = {}
        self.jobs: dict[str, Job] = {}
        self.tasks: dict[int, Task] = {}
        self.claims: dict[Claim, None] = {}
        self.catalogue = Catalogue()
        self.journal = Journal()
        self.last_grant_id = 0
        self.last_serial = 0
        self.last_claim = 0
        self.wounded: dict[Job, None] = {}
        """Running gangs that lack a member."""
        self.restarting: dict[Job, None] = {}
        """Jobs whose minimum will wait again once their old tasks have stopped."""
        self.first_served: dict[Job, int] = {}
        """Jobs whose claims were dropped, and how many they may make again before anyone else."""
        self.reprieved: dict[Task, None] = {}
        """Marked tasks that nothing needs. They keep their deadline if chosen again at once."""
        self.to_refile: dict[Job, None] = {}
        """Jobs that have lost tasks since the last pass. Each is refiled once for all of them."""
        self.restanding: dict[Job, None] = {}
        """Jobs whose `Standing` may have changed."""
        self.effort_left = math.inf
        """In tasks, of what one `advance` may place."""
        self.stirred = True
        """Something else than a task's end happened that may let sleeping work start."""
        self.ended: list[Task] = []
        """Since the last pass. Ends are most of what happens, so they are told from the rest."""
        self.nodes_removed = False
        """Since the order of the nodes was last stored."""
        self.claims_in_doubt = False
        self.epoch = 0
        """Rises when nodes or queues change."""
        self.events = 0
        """Rises when work comes or finishes, and with the epoch."""
        self.alarms: list[float] = []
        """In order."""
        self.configure(config)

    def configure(self, config: QueueConfig) -> None:
        """Put a queue tree in force. Nothing may be booked or filed."""
        self.config = config
        self.waitlist = Waitlist()
        self.active_in: Counter[str] = Counter()
        self.active_for: Counter[str] = Counter()
        self.limits_parallel_jobs = (
            config.max_parallel_jobs_per_user is not None
            or bool(config.max_parallel_jobs_by_user)
            or any(queue.max_parallel_jobs is not None for queue in config.queues.values())
        )
        self.evicts = config.preemption.enabled and not config.preemption.observe_only
        for pool in self.pools.values():
            pool.configure(config)
        self.pool("")
        self.lenders = [self.pool(name) for name in sorted(config.non_exclusive) if name]
        self.reshape()

    def reshape(self) -> None:
        self.epoch += 1
        self.events += 1
        self.stirred = self.claims_in_doubt = True

    def pool(self, partition: str) -> Pool:
        if partition not in self.pools:
            self.pools[partition] = Pool(partition, self.config)
        return self.pools[partition]

    def stir_at(self, time: float) -> None:
        place = bisect_left(self.alarms, time)
        if self.alarms[place : place + 1] != [time]:
            self.alarms.insert(place, time)

    def grace_of(self, job: Job) -> float:
        """What its tasks get when they are evicted."""
        return max(self.config.preemption.grace, job.demand.grace)

    def stop_now(self, cause: StopCause, message: str, grace: float, claimant: str = "") -> Stop:
        """For a task that is revoked now. Where nothing is signalled, its notice was its grace."""
        grace = grace if self.signal_victims else 0
        return Stop(cause, message, self.now + grace, claimant, grace)

    # Booking

    def usages(self, job: Job, shape: Shape, pool: Pool, borrowed: bool) -> tuple[Usage, ...]:
        """Everything that a task counts against."""
        leaf = self._leaf(job, pool)
        if borrowed:
            return (leaf.guests, self._leaf(job, self.pool("")).away)
        usages = (leaf.users[job.user], *leaf.chain)
        return (*usages, leaf.coordinators) if shape.coordinator else usages

    def book(self, tasks: list[Task]) -> None:
        """Enter tasks of one request on one partition in the accounts and indexes."""
        first = tasks[0]
        job, pool, borrowed = first.job, first.machine.pool, first.grant.borrowed
        account, tier, end = self._leaf(job, pool), (job.rigid, job.priority), job.end_time()
        usages = self.usages(job, first.shape, pool, borrowed)
        for name, amount in first.shape.ask:
            amount *= len(tasks)
            for usage in usages:
                usage.used[name] += amount
        index = pool.borrowers if borrowed else account.tiers.setdefault(tier, {})
        for task in tasks:
            task.account, task.usages, task.tier, task.end = account, usages, tier, end
            index[task] = None
            if task.grant.loan:
                pool.loans[task] = None
            if end < math.inf:
                insort(pool.timed, (end, task.grant.id, task))
            if task.leaving:
                shift(task, -1)
            if task.grant.stop:
                self._list(task)

    def unbook(self, task: Task) -> None:
        account, pool = task.account, task.account.pool
        for name, amount in task.shape.ask:
            for usage in task.usages:
                usage.used[name] -= amount
        if task.leaving:
            shift(task, 1)
        if task.grant.borrowed:
            del pool.borrowers[task]
        else:
            del account.tiers[task.tier][task]
            if not account.tiers[task.tier]:
                del account.tiers[task.tier]
        pool.loans.pop(task, None)
        if task.end < math.inf:
            del pool.timed[bisect_left(pool.timed, (task.end, task.grant.id))]
        for each in account.chain:
            if task.grant.stop:
                each.ledger.remove(task)
            if each.sleepers:
                self.waitlist.wake_all(each.sleepers)

    # A task's life

    def occupy(self, spots: list[Spot]) -> bool:
        """Take a proposal's room, unless a node turns out not to have it. `issue` must follow."""
        for taken, (machine, shape, gpus) in enumerate(spots, 1):
            machine.room.take(shape, gpus)
            if machine.room.overdrawn(shape, gpus):
                for spot in spots[:taken]:
                    spot.machine.room.give(spot.shape, spot.gpus)
                return False
        return True

    def issue(
        self, job: Job, members: Members, spots: list[Spot], *, loan: bool, ticket: int = 0
    ) -> None:
        """Make the grants for room that is occupied."""
        if not job.is_running:
            job.run_since = self.now
            job.starved |= len(spots) > 1 and job.is_starving(self.now)
        job.started = job.has_run = job.granted_anew = True
        job.observed = ""
        places: dict[Shape, list[Spot]] = {}
        for spot in reversed(spots):
            places.setdefault(spot.shape, []).append(spot)
        demand = job.demand
        for part, count in members:
            shape = part.shape
            made: dict[Pool, list[Task]] = {}
            for _ in range(count):
                spot = places[shape].pop()
                machine, index = spot.machine, part.next_slot()
                number = self.last_grant_id = self.last_grant_id + 1
                grant = Grant(
                    number, demand.id, demand.attempt, part.request.id, index, job.user, job.queue,
                    machine.node.name, shape.resources, spot.gpus, shape.ports, self.now,
                    machine.pool.name != shape.partition, loan and not job.starved,
                    ticket=ticket or number, run_since=job.run_since,
                )  # fmt: skip
                task = Task(grant, job, part, spot)
                self.tasks[number] = part.tasks[index] = task
                machine.tasks[task] = job.tasks[task] = machine.pool.changed[machine] = None
                self.journal.granted[number] = grant
                made.setdefault(machine.pool, []).append(task)
            part.live += count
            add(job.held, shape.ask, count)
            for tasks in made.values():
                self.book(tasks)
        self.effort_left -= len(spots) + len(job.parts) / 100
        # Refiling after each task would cost a job of many requests the square of their number.
        if len(job.entries) < 2 or job.claims or not self.waitlist.count_off(job, members):
            self.effort_left -= len(job.entries) / 5
            self.refile(job)

    def mark(self, task: Task, stop: Stop) -> None:
        if task.grant.stop != stop:
            self._update(task, GrantState.MARKED, stop)

    def unmark(self, task: Task) -> None:
        self._update(task, GrantState.ACTIVE, None)

    def revoke(self, task: Task, stop: Stop) -> None:
        """The caller refiles the job."""
        if task.revoked:
            return
        if task.leaving:
            task.part.doomed -= 1
        else:
            self._set_leaving(task, True)
        if task.claim:
            del task.claim.marked[task]
        self.reprieved.pop(task, None)
        if stop.cause is StopCause.PREEMPTED:
            task.job.note_eviction(self.events)
        task.part.live -= 1
        task.job.stopping += 1
        task.revoked = True
        self._update(task, GrantState.REVOKED, stop)

    def hasten(self, task: Task, grace: float) -> None:
        """Leave a revoked task no more than this time."""
        stop = task.grant.stop
        assert stop is not None
        if stop.kill_time is None or stop.kill_time > self.now + grace:
            sooner = self.stop_now(stop.cause, stop.message, grace, stop.claimant)
            self._update(task, GrantState.REVOKED, sooner)

    def doom(self, task: Task, doomed: bool) -> None:
        """Count a live task as leaving, or no longer."""
        task.part.doomed += 1 if doomed else -1
        self._set_leaving(task, doomed)

    def end(self, task: Task, *, slot_done: bool = False) -> bool:
        """Free a task's room, and say whether that finished a slot. The caller refiles the job."""
        job, part, machine, index = task.job, task.part, task.machine, task.grant.index
        self.unbook(task)
        del self.tasks[task.grant.id], job.tasks[task], machine.tasks[task]
        add(job.held, task.shape.ask, -1)
        machine.room.give(task.shape, task.gpus)
        machine.leaving.pop(task, None)
        machine.pool.changed[machine] = None
        if task.revoked:
            job.stopping -= 1
        else:
            part.live -= 1
            part.doomed -= task.leaving
        if task.claim:
            del task.claim.victims[task]
            task.claim.marked.pop(task, None)
        self.reprieved.pop(task, None)
        self.journal.remove(task.grant)
        self.ended.append(task)
        if part.tasks.get(index) is not task:
            return False
        if slot_done:
            part.finish(index)
            self.events += 1
        part.vacate(index)
        return slot_done

    # Held room

    def hold(self, claim: Claim) -> None:
        self.claims[claim] = claim.job.claims[claim] = self.restanding[claim.job] = None
        claim.serial = self.last_claim = self.last_claim + 1
        self._pledge(claim, 1)

    def release_hold(self, claim: Claim) -> None:
        """Drop a claim. Its marked victims are reprieved."""
        del self.claims[claim], claim.job.claims[claim]
        if not claim.job.gone:
            self.restanding[claim.job] = None
        self._pledge(claim, -1)
        for task in claim.victims:
            task.claim = None
        for task in claim.marked:
            self.doom(task, False)
            self.reprieved[task] = None
            self.claims_in_doubt = True
        self.refile_all(task.job for task in claim.marked)

    def withdraw_claims(self, job: Job) -> None:
        """Drop a job's claims, and let it be the first to make them again."""
        claims = list(job.claims)
        for claim in claims:
            self.release_hold(claim)
        if claims:
            self.first_served[job] = self.first_served.get(job, 0) + len(claims)
            self.stirred = True

    def shift_for(self, claim: Claim, sign: int) -> None:
        for shape, count in claim.unit.members:
            for usage in self.usages(claim.job, shape, self.pools[shape.partition], False):
                add(usage.shift, shape.ask, sign * count)

    # The waitlist

    def refile(self, job: Job) -> None:
        """Put a job's waiting slots in their lines, after any change to it."""
        if job.entries:
            self.waitlist.unfile(job)
        if job.gone and not (job.claims or self.limits_parallel_jobs):
            return
        missing = job.missing()
        if job.claims and (missing or job.gone or _has_outlived_claims(job)):
            self.withdraw_claims(job)
            missing = job.missing()
        if self.limits_parallel_jobs:
            self._count_active(job)
        if job.gone:
            return
        self.restanding[job] = None
        if job.stopping and not job.is_whole:
            if missing and not job.is_running:
                self.restarting[job] = None
            return
        if missing and job.tasks:
            self.wounded[job] = None
        elif missing:
            if job.has_run:
                job.has_run = False
                job.waits_since_grant, job.reserved_at = self.last_grant_id, None
                job.waits_since, job.overtaken = max(self.now, job.waits_since), False
            self._file(job, missing, Stage.NEW)
        elif (waiting := [part for part in job.parts if part.waiting]) and not job.is_doomed:
            stage = Stage.GROWING if job.is_whole else Stage.CLAIMING
            for part in waiting:
                self._file(job, [(part, 1)], stage)

    def refile_all(self, jobs: Iterable[Job]) -> None:
        for job in dict.fromkeys(jobs):
            self.refile(job)

    def refile_waiting(self) -> None:
        jobs, self.to_refile = self.to_refile, {}
        self.refile_all(jobs)

    def _file(self, job: Job, members: Members, stage: Stage) -> None:
        unit = self.catalogue.unit(tuple([(part.shape, count) for part, count in members]))
        self.waitlist.file(
            job, self.pools[unit.partition].accounts[job.queue], unit, members, stage
        )

    def _count_active(self, job: Job) -> None:
        active = bool(job.tasks or job.claims)
        if active == job.active:
            return
        job.active, step = active, 1 if active else -1
        self.active_for[job.user] += step
        for account in self._leaf(job, self.pool("")).chain:
            self.active_in[account.queue.path] += step
            if account.splits_users:
                self.waitlist.wake_all(account.sleepers)
        if not active:
            self.waitlist.wake_all(self.waitlist.for_job_end)

    def _leaf(self, job: Job, pool: Pool) -> Account:
        # A revoked grant that was stored may outlive its queue.
        return pool.accounts.get(job.queue) or pool.accounts[ROOT]

    def _pledge(self, claim: Claim, sign: int) -> None:
        self.shift_for(claim, sign)
        for part, count in claim.members:
            part.claimed += sign * count
        for spot in claim.spots:
            machine = spot.machine
            if sign > 0:
                machine.pledges.append(spot)
            else:
                machine.pledges.remove(spot)
            machine.pool.changed[machine] = None
        if sign < 0:
            for partition in claim.unit.asks:
                for account in self.pools[partition].accounts[claim.job.queue].chain:
                    self.waitlist.wake_all(account.sleepers)

    def _set_leaving(self, task: Task, leaving: bool) -> None:
        machine = task.machine
        task.leaving = leaving
        shift(task, -1 if leaving else 1)
        if leaving:
            machine.leaving[task] = None
        else:
            del machine.leaving[task]
        machine.pool.changed[machine] = None

    def _update(self, task: Task, state: GrantState, stop: Stop | None) -> None:
        before, task.grant = task.grant, task.grant.in_state(state, stop)
        self._list(task)
        self.journal.update(before, task.grant)

    def _list(self, task: Task) -> None:
        stop = task.grant.stop
        killable = stop and stop.cause in KILLABLE
        for account in task.account.chain:
            if killable:
                account.ledger.add(task)
            else:
                account.ledger.remove(task)


def _has_outlived_claims(job: Job) -> bool:
    if next(iter(job.claims)).for_restart:
        return not job.stopping
    return bool(job.tasks) and not job.is_whole


def shift(task: Task, sign: int) -> None:
    for name, amount in task.shape.ask:
        amount *= sign
        for usage in task.usages:
            usage.shift[name] += amount
