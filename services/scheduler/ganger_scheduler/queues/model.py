"""A queue configuration, with everything that is inherited or defaulted already worked out.

Amounts are by Ganger's resource names, with memory in MiB; times are seconds. A limit of None is
no limit. The empty string names the partition of unlabelled nodes.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

ROOT = "root"
ANY = "*"
"""Every label or every user. As a key of `Queue.shares`, every partition that is not listed."""

Amounts = Mapping[str, float]


class Calculator(StrEnum):
    """How shares are compared. It has no say in what fits."""

    DOMINANT = auto()
    MEMORY = auto()


class QueueOrder(StrEnum):
    UTILIZATION = "utilization"
    PRIORITY_UTILIZATION = "priority-utilization"


class IntraQueueOrder(StrEnum):
    USERLIMIT_FIRST = auto()
    PRIORITY_FIRST = auto()


@dataclass(frozen=True)
class Preemption:
    """The cluster's preemption settings."""

    enabled: bool = True
    grace: float = 15.0
    intra_queue: bool = False
    intra_queue_order: IntraQueueOrder = IntraQueueOrder.PRIORITY_FIRST
    lazy: bool = False
    observe_only: bool = False


@dataclass(frozen=True)
class Tuning:
    """The figures that scheduling goes by where no rule gives one."""

    starvation_after: float = 3600.0
    """How long a gang waits before younger work of every queue gives way to it."""
    single_task_reclaim_after: float = 86400.0
    """How long a single task waits before it may call in other queues' loans.

    It would stop many jobs to start one, and unlike a gang it has a chance whenever a node is free.
    """
    reserved_gangs: int = 8
    """In each partition. The gangs behind these get their reservations as these start."""
    reserved_single_tasks: int = 1
    unfed_gpu_worth: float = 0.7
    """What a free GPU counts for if its node lacks the cores or memory to keep it busy."""


@dataclass(frozen=True)
class Share:
    """A queue's part of one partition. `QueueConfig.bounds` turns it into amounts."""

    guarantee: float | Amounts = 0.0
    """A fraction of the parent's guarantee (weights are divided out), or absolute amounts."""
    maximum: float | Amounts = 0.0
    """A fraction of the parent's maximum, or absolute amounts of the resources that it caps."""
    weight: float | None = field(default=None, compare=False)
    """What the guarantee was worked out from, if it was a weight."""


@dataclass(frozen=True)
class Bounds:
    """What a queue is guaranteed and may hold at most, of every resource of a partition."""

    guarantee: Amounts
    maximum: Amounts


@dataclass(frozen=True)
class Acl:
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def allows(self, user: str, groups: Collection[str]) -> bool:
        return ANY in self.users or user in self.users or not self.groups.isdisjoint(groups)


@dataclass(frozen=True)
class PriorityRule:
    """The highest priority that some people may ask for in a queue."""

    who: Acl
    maximum: int
    default: int | None = None


@dataclass(frozen=True)
class QueueMapping:
    """Sends a user's or a group's jobs to a queue. `queue` may hold %user and the like."""

    who: Acl
    queue: str


@dataclass(frozen=True)
class Queue:
    """One queue. Fields marked "leaf" keep their defaults on a parent."""

    path: str
    children: tuple[str, ...] = ()
    """Full paths, in the file's order."""
    shares: Mapping[str, Share] = field(default_factory=dict)
    labels: frozenset[str] = frozenset({ANY})
    default_label: str = ""
    stopped: bool = False
    submitters: Acl = Acl()
    """This queue's own list; an ancestor's counts too. So for `admins`."""
    admins: Acl = Acl()

    priority: int = 0
    """Among its siblings, if the parent's `queue_order` is PRIORITY_UTILIZATION."""
    queue_order: QueueOrder = QueueOrder.UTILIZATION
    job_order: str = "fifo"
    """Leaf: a key of `policies.JOB_ORDERINGS`."""
    size_based_weight: bool = False
    """Leaf: the fair ordering divides a job's use by log2(1 + its demand)."""
    default_job_priority: int = 0
    """Leaf."""
    max_job_priority: int | None = None
    priority_rules: tuple[PriorityRule, ...] = ()
    """Leaf."""

    minimum_user_limit_percent: float = 100.0
    """Leaf: 0 to 100."""
    user_limit_factor: float | None = None
    """Leaf: a multiple of the guarantee. None lets one user reach the queue's maximum."""
    user_weights: Mapping[str, float] = field(default_factory=dict)
    """A user who is not listed weighs 1."""

    max_jobs: int | None = None
    """Leaf: waiting plus running; more are rejected. So for `max_jobs_per_user`."""
    max_jobs_per_user: int | None = None
    max_parallel_jobs: int | None = None
    """Running in the whole subtree; more wait."""
    max_coordinator_fraction: float | None = None
    """Leaf: maximum-am-resource-percent, 0 to 1, only where the file sets it."""
    max_allocation: Amounts = field(default_factory=dict)
    """The largest task, for the resources that are listed."""
    max_lifetime: float | None = None
    default_lifetime: float | None = None

    preemption_disabled: bool = False
    intra_queue_preemption_disabled: bool = False
    """On a leaf, also true where `preemption_disabled` is."""
    min_run_time: float = 0.0
    """How long a job runs before it can be a victim."""

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def parent(self) -> str | None:
        return self.path.rpartition(".")[0] or None

    @property
    def is_leaf(self) -> bool:
        return not self.children

    def can_access(self, partition: str) -> bool:
        return not partition or ANY in self.labels or partition in self.labels

    def share(self, partition: str) -> Share:
        if self.path == ROOT:
            return Share(1.0, 1.0)
        return self.shares.get(partition) or self.shares.get(ANY) or Share()


@dataclass(frozen=True)
class QueueConfig:
    """The whole configuration. Two are equal if they schedule alike, whatever their files' form."""

    queues: Mapping[str, Queue]
    """By full path, parents before their children."""
    calculator: Calculator = Calculator.DOMINANT
    preemption: Preemption = Preemption()
    tuning: Tuning = Tuning()
    non_exclusive: frozenset[str] = frozenset()
    """The partitions that lend spare room to work for unlabelled nodes."""
    acls_enabled: bool = True
    mappings: tuple[QueueMapping, ...] = ()
    mappings_override: bool = False
    max_jobs: int | None = None
    """Waiting plus running in the whole cluster; more are rejected."""
    max_parallel_jobs_per_user: int | None = None
    max_parallel_jobs_by_user: Mapping[str, int | None] = field(default_factory=dict)

    warnings: tuple[str, ...] = field(default=(), compare=False)
    stated: Mapping[str, bool] = field(default_factory=dict, compare=False)
    """Whether stopped, for each path whose state the file spells out, in the tree or not."""
    built_in: bool = field(default=False, compare=False)
    """Nobody wrote it: it is what a cluster has until it is given a configuration."""

    @property
    def root(self) -> Queue:
        return self.queues[ROOT]

    @property
    def leaves(self) -> list[Queue]:
        return [queue for queue in self.queues.values() if queue.is_leaf]

    def lineage(self, path: str | None) -> Iterator[Queue]:
        """A queue, then its ancestors up to the root."""
        while path:
            yield self.queues[path]
            path = self.queues[path].parent

    def parallel_limit(self, user: str) -> int | None:
        """How many of a user's jobs may run at once, in all queues together."""
        return self.max_parallel_jobs_by_user.get(user, self.max_parallel_jobs_per_user)

    def fractions(self, partition: str) -> dict[str, tuple[float | None, float | None]]:
        """Every queue's guarantee and maximum as parts of a partition; None where absolute."""
        found: dict[str, tuple[float | None, float | None]] = {}
        for path, queue in self.queues.items():
            share = queue.share(partition)
            least, most = found.get(queue.parent or "", (1.0, 1.0))
            least = _times(least, share.guarantee)
            found[path] = least, None if least is None else _times(most, share.maximum)
        return found

    def bounds(self, partition: str, size: Amounts) -> dict[str, Bounds]:
        """Every queue's guarantee and maximum, by path, on a partition of this size.

        The amounts are not rounded, so compare them with a tolerance.
        """
        found = {ROOT: Bounds(dict(size), dict(size))}
        for parent in self.queues.values():
            shares = {path: self.queues[path].share(partition) for path in parent.children}
            found |= _divide(found[parent.path], shares)
        return found


def _times(whole: float | None, part: float | Amounts) -> float | None:
    return None if whole is None or isinstance(part, Mapping) else whole * part


def _divide(whole: Bounds, shares: Mapping[str, Share]) -> dict[str, Bounds]:
    """Share out a parent's bounds. Absolute guarantees that it cannot meet shrink in proportion."""
    absolute = [s.guarantee for s in shares.values() if isinstance(s.guarantee, Mapping)]
    asked = {name: sum(each.get(name, 0.0) for each in absolute) for name in whole.guarantee}

    def guarantee(part: float | Amounts, name: str) -> float:
        have = whole.guarantee[name]
        if not isinstance(part, Mapping):
            return part * have
        return part.get(name, 0.0) * (have / asked[name] if asked[name] > have else 1.0)

    def maximum(part: float | Amounts, name: str) -> float:
        have = whole.maximum[name]
        return min(have, part.get(name, have)) if isinstance(part, Mapping) else part * have

    divided = {}
    for path, share in shares.items():
        most = {name: maximum(share.maximum, name) for name in whole.maximum}
        least = {name: min(guarantee(share.guarantee, name), most[name]) for name in most}
        divided[path] = Bounds(least, most)
    return divided
