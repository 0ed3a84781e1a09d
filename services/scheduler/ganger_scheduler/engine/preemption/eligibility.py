"""Who may evict whom. A new ground for eviction goes here."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from ganger_scheduler.engine.limits import weight
from ganger_scheduler.engine.preemption.ideal_shares import Dealer, fair_user_limit
from ganger_scheduler.engine.state.accounts import Account
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.jobs import LONG_PATIENCE, Job, Task
from ganger_scheduler.engine.state.partitions import Pool
from ganger_scheduler.engine.state.shapes import Unit
from ganger_scheduler.queues import ROOT, IntraQueueOrder, JobOrder

TOLERANCE = 2
"""In millionths. Shares are fractions, and use is whole."""

Floors = dict[Account, list[tuple[str, float]]]
"""For each leaf that must give, the amounts above which it does."""


class Ground(Enum):
    """Why a task may be evicted, as its stop message puts it."""

    BORROWER = "this task borrowed partition {partition}, which queue {queue} has a share of"
    OVER_SHARE = "queue {queue} is within its guarantee, and {victim_queue} is above its share"
    LOAN = "it has waited longer, and this task ran on room that was reserved for it"
    PRIORITY = "its priority is {priority}, and this job's is {victim_priority}"
    USER_SHARE = "{user} is under the user limit of {queue}, and {victim_user} is over it"

    def message(self, job: Job, victim: Task) -> str:
        why = self.value.format(
            partition=victim.machine.pool.name,
            queue=job.queue,
            user=job.user,
            priority=job.priority,
            victim_queue=victim.job.queue,
            victim_user=victim.job.user,
            victim_priority=victim.job.priority,
        )
        return f"preempted for job {job.name} of {job.user}: {why}"


INSIDE = (Ground.PRIORITY, Ground.USER_SHARE)


def is_entitled(cluster: Cluster, queue: str, unit: Unit) -> bool:
    """Whether a queue stays within its guarantee once a unit is placed."""
    for partition, ask in unit.asks.items():
        if not cluster.pools[partition].accounts[queue].within_guarantee(ask):
            return False
    return True


def preempts_inside(cluster: Cluster, leaf: Account) -> bool:
    return cluster.config.preemption.intra_queue and not leaf.queue.intra_queue_preemption_disabled


def is_later(job: Job, gang: Job, leaf: Account, now: float) -> bool:
    """Whether a job comes after a waiting gang, whose leaf is given."""
    if job.queue == gang.queue:
        if leaf.queue.job_order is JobOrder.FIFO and job.priority != gang.priority:
            return job.priority < gang.priority
    elif not gang.is_starving(now):
        # Or else one queue's backlog of gangs would go before every other queue's share.
        return gang.reserved_at is not None and job.serial > gang.reserved_at
    return job.age > gang.age


def is_safe(cluster: Cluster, gang: Job, unit: Unit) -> bool:
    """Whether a gang could keep its room against other queues once it had started."""
    queue, limit = cluster.config.queues[gang.queue], gang.demand.time_limit
    protected = queue.preemption_disabled or (limit is not None and limit <= queue.min_run_time)
    if not cluster.evicts or protected or is_entitled(cluster, gang.queue, unit):
        return True
    if unit.size == 1 or not gang.is_starving(cluster.now):
        return False
    if queue.min_run_time:
        return True
    # A starving gang is the last to be evicted, so it is safe if others' excess can pay.
    for partition, ask in unit.asks.items():
        pool = cluster.pools[partition]
        leaves = [account for account in pool.accounts.values() if account.tiers]
        for name, amount in ask:
            owed = sum([min(leaf.used[name], leaf.guarantee[name]) for leaf in leaves])
            if owed + amount > pool.size[name]:
                return False
    return True


@dataclass
class Right:
    """All that one unit may evict. Its answers follow the accounts as a rehearsal changes them."""

    cluster: Cluster
    job: Job
    unit: Unit
    floors: Floors | None = None
    """Set if it may reclaim from other queues."""
    loans: bool = False
    inside: bool = False
    _user_limits: dict[tuple[Account, str], float] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._safe = self.loans and is_safe(self.cluster, self.job, self.unit)
        overdue = self.cluster.now >= self.job.waits_since + LONG_PATIENCE
        self._across_queues = self.loans and (self.unit.size > 1 or overdue)
        self._leaves = [self.cluster.pools[p].accounts[self.job.queue] for p in self.unit.asks]
        self._under_limit = self.inside and not any(
            leaf.users[self.job.user].later(name) + amount > self._limit(leaf, name, self.job.user)
            for leaf in self._leaves
            for name, amount in leaf.compared(self.unit.asks[leaf.pool.name])
        )

    def ground(self, task: Task) -> Ground | None:
        victim, queue = task.job, task.account.queue
        if victim is self.job or queue.preemption_disabled:
            return None
        ground = self._ground(task)
        if ground and queue.min_run_time:
            ripe = victim.run_since + queue.min_run_time
            if ripe > self.cluster.now:
                self.cluster.stir_at(ripe)
                return None
        return ground

    def is_loan(self, task: Task) -> bool:
        job = self.job
        lent = task.grant.loan and task.ticket > job.waits_since_grant
        return lent and is_later(task.job, job, self._leaves[0], self.cluster.now)

    def candidates(self, pool: Pool) -> Iterator[Task]:
        """Tasks that it may have a ground against, roughly the cheapest first."""
        yield from (task for task in self.cluster.reprieved if task.machine.pool is pool)
        if self.floors is not None:
            yield from reversed(pool.borrowers)
        if self.loans:
            for task in reversed(pool.loans):
                if task.grant.id <= self.job.waits_since_grant:
                    break
                yield task
        sources = [account for account in self.floors or () if account.pool is pool]
        if self.inside:
            sources.append(pool.accounts[self.job.queue])
        for tier in sorted({tier for account in sources for tier in account.tiers}):
            streams = [reversed(each.tiers[tier]) for each in sources if tier in each.tiers]
            yield from heapq.merge(*streams, key=lambda task: -task.grant.id)

    def _ground(self, task: Task) -> Ground | None:
        account = task.account
        if task.grant.borrowed:
            if self.floors is not None:
                return Ground.BORROWER
            return Ground.LOAN if self.loans and self.is_loan(task) else None
        if task.job.queue == self.job.queue:
            if self.loans and self.is_loan(task):
                return Ground.LOAN
            return self._ground_inside(task) if self.inside else None
        if self.floors:
            for name, floor in self.floors.get(account, ()):
                if account.used[name] + account.shift[name] > floor and name in task.shape.needs:
                    return Ground.OVER_SHARE
        if self._across_queues and self.is_loan(task):
            if self._safe:
                return Ground.LOAN
            for name, _ in account.compared(task.shape.ask):
                if account.used[name] + account.shift[name] > account.guarantee[name]:
                    return Ground.LOAN
        return None

    def _ground_inside(self, task: Task) -> Ground | None:
        leaf, victim, job = task.account, task.job, self.job
        over = self._is_over_limit(task)
        if victim.priority < job.priority:
            order = self.cluster.config.preemption.intra_queue_order
            # A user who went past the limit in this way would lose the room again at once.
            holds = victim.user == job.user or self._under_limit or not leaf.splits_users
            if holds and (over or order is IntraQueueOrder.PRIORITY_FIRST):
                return Ground.PRIORITY
        if victim.user != job.user and self._under_limit and over:
            return (
                Ground.USER_SHARE if leaf.splits_users or victim.priority <= job.priority else None
            )
        return None

    def _is_over_limit(self, task: Task) -> bool:
        leaf, job = task.account, task.job
        for name, amount in leaf.compared(task.shape.ask):
            use = leaf.users[job.user].later(name)
            if not leaf.splits_users:
                # A ceiling is rounded up to whole requests, so the last one may stand across it.
                use -= (amount if task.part.spare > 0 else job.held[name]) - 2 * TOLERANCE
            if use > self._limit(leaf, name, job.user):
                return True
        return False

    def _limit(self, leaf: Account, name: str, user: str) -> float:
        if (leaf, name) not in self._user_limits:
            self._user_limits[leaf, name] = fair_user_limit(self.cluster, leaf, name)
        return self._user_limits[leaf, name] * weight(leaf, user) + TOLERANCE


class Rights:
    """Grants rights during one pass, on ideal shares that are worked out once."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._ideals: dict[tuple[Pool, str, bool], dict[Account, float]] = {}
        self._dealers: dict[tuple[Pool, str, int, int], Dealer] = {}

    def ladder(self, job: Job, unit: Unit, *, reserved: bool) -> Iterator[Right]:
        """A unit's rights, each wider than the one before."""
        cluster = self._cluster
        loans = reserved and any(cluster.pools[partition].loans for partition in unit.asks)
        floors = None
        if is_entitled(cluster, job.queue, unit):
            floors = self._floors(job, unit, stranded=False)
            yield Right(cluster, job, unit, floors, loans)
            # Free room that the unit cannot use does not make the others' excess their due.
            wider = self._floors(job, unit, stranded=True)
            if wider != floors:
                floors = wider
                yield Right(cluster, job, unit, floors, loans)
        elif loans:
            yield Right(cluster, job, unit, floors, loans)
        leaf = cluster.pools[unit.partition].accounts[job.queue]
        if preempts_inside(cluster, leaf) and _has_rivals(leaf, job):
            yield Right(cluster, job, unit, floors, loans, inside=True)

    def _floors(self, job: Job, unit: Unit, *, stranded: bool) -> Floors:
        floors: Floors = {}
        for partition, ask in unit.asks.items():
            pool = self._cluster.pools[partition]
            own = pool.accounts[job.queue]
            for name, _ in own.compared(ask):
                for account, ideal in self._above_guarantee(pool, name, stranded).items():
                    if account is not own and account.later(name) > ideal + TOLERANCE:
                        floor = account.guarantee[name] if stranded else ideal
                        floors.setdefault(account, []).append((name, floor + TOLERANCE))
        return floors

    def _above_guarantee(self, pool: Pool, name: str, stranded: bool) -> dict[Account, float]:
        """The leaves that could give, each with its ideal share, or its guarantee if larger."""
        key = (pool, name, stranded)
        if key not in self._ideals:
            total = pool.accounts[ROOT].later(name) if stranded else pool.size[name]
            self._ideals[key] = {
                account: max(ideal, account.guarantee[name])
                for account, ideal in self._dealer(pool, name).deal(total)
                if account.later(name) > account.guarantee[name]
            }
        return self._ideals[key]

    def _dealer(self, pool: Pool, name: str) -> Dealer:
        key = (pool, name, self._cluster.last_grant_id, len(self._cluster.claims))
        if key not in self._dealers:
            self._dealers[key] = Dealer(self._cluster, pool, name)
        return self._dealers[key]


def _has_rivals(leaf: Account, job: Job) -> bool:
    if any(priority < job.priority for _, priority in leaf.tiers):
        return True
    limited = leaf.splits_users or leaf.queue.user_limit_factor is not None
    return limited and any(user != job.user and not u.is_empty() for user, u in leaf.users.items())
