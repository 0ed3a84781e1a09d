"""The values that settings take.

Amounts are by Ganger's resource names, with memory in MiB. The empty string names the partition of
unlabelled nodes.
"""

from collections.abc import Collection, Mapping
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
