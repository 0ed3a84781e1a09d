"""Waiting work, in wait classes: jobs of one queue and user that would all get the same answer.

Only the head of a class is tried. When it fails, the class is parked on a wake list for whatever
stopped it. So an event's cost grows with the number of classes, and like jobs add nothing to it.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from ganger_scheduler.engine.resources.shapes import PlacementUnit
from ganger_scheduler.engine.state.accounts import Account
from ganger_scheduler.engine.state.jobs import Job, Members
from ganger_scheduler.engine.state.obstacles import Obstacle
from ganger_scheduler.engine.state.policies import Policies

WakeList = dict["WaitClass", None]


class Stage(IntEnum):
    NEW = auto()
    """The unit is the job's minimum."""
    CLAIMING = auto()
    """One more task of a job whose minimum waits for its victims."""
    GROWING = auto()
    """One more task of a job whose minimum runs, or is done."""


class WaitEntry(NamedTuple):
    rank: tuple[float, ...]
    """The entry's place in the leaf's order. No two are equal."""
    job: Job
    members: Members
    wait_class: WaitClass
    volume: float
    """All that the job waits for here, in units."""


class WaitClass:
    def __init__(
        self, key: Hashable, account: Account, unit: PlacementUnit, user: str, stage: Stage
    ):
        self.key = key
        self.account = account
        self.unit = unit
        self.user = user
        self.stage = stage
        self.entries: list[WaitEntry] = []
        self.volume = 0.0
        self.obstacle: Obstacle | None = None
        """What stopped its head last, for `explain/reasons.py`. It is not stored."""
        self.never_fits = False
        """Whether the class could not start even on an idle cluster."""
        self.fit_checked_epoch = -1
        """The cluster's epoch when `never_fits` was worked out."""
        self.called_in_for: Job | None = None
        """The job whose loans were last found not to be enough."""
        self.wake_lists: list[WakeList] = []


class Waitlist:
    """Every wait class. The next pass tries those that are `awake`."""

    def __init__(self, policies: Policies) -> None:
        self._policies = policies
        self.wait_classes: dict[Hashable, WaitClass] = {}
        self.by_job: dict[Job, list[WaitEntry]] = {}
        """The entries of each job that has any."""
        self.by_leaf: dict[Account, dict[WaitClass, None]] = {}
        """The wait classes of each leaf that has any."""
        self.awake: WakeList = {}
        self.new: WakeList = {}
        """The classes of whole minimums."""
        self.for_room: dict[PlacementUnit, WakeList] = {}
        self.for_limit: dict[Account, WakeList] = {}
        """By the queue whose limit holds them back."""
        self.for_job_end: WakeList = {}
        self.for_any_change: WakeList = {}

    def entries_of(self, job: Job) -> Sequence[WaitEntry]:
        return self.by_job.get(job, ())

    def in_leaf(self, leaf: Account) -> Iterable[WaitClass]:
        return self.by_leaf.get(leaf, ())

    def enqueue(
        self, job: Job, account: Account, unit: PlacementUnit, members: Members, stage: Stage
    ) -> None:
        demand = job.demand
        # Only the head is tried, so whatever can get one unit another answer belongs in the key.
        key = (account, unit, job.user, stage, job.longest_run, demand.schedule_timeout)
        wait_class = self.wait_classes.get(key)
        if wait_class is None:
            wait_class = self.wait_classes[key] = WaitClass(key, account, unit, job.user, stage)
            self.by_leaf.setdefault(account, {})[wait_class] = None
            if stage is Stage.NEW:
                self.new[wait_class] = None
        first_group, own = members[0][0], self.by_job.setdefault(job, [])
        slots = (
            sum([group.waiting for group in job.slot_groups])
            if stage is Stage.NEW
            else first_group.waiting
        )
        rank = (
            *self._policies.ordering(account).rank(job, account),
            -first_group.request.priority,
            len(own),
        )
        entry = WaitEntry(rank, job, members, wait_class, slots / unit.size)
        if wait_class.entries and rank < wait_class.entries[-1].rank:
            insort(wait_class.entries, entry)
        else:
            wait_class.entries.append(entry)
        wait_class.volume += entry.volume
        own.append(entry)
        if wait_class.entries[0] is entry:
            self.wake(wait_class)

    def count_off(self, job: Job, members: Members) -> bool:
        """One more task of a growing job has started. Says whether its places still hold."""
        own = self.by_job[job]
        entry = next((each for each in own if each.members is members), None)
        if (
            entry is None
            or entry.wait_class.stage is not Stage.GROWING
            or not members[0][0].waiting
        ):
            return False
        wait_class = entry.wait_class
        if self._policies.ordering(wait_class.account).depends_on_use:
            return False
        less = entry._replace(volume=entry.volume - 1)
        wait_class.entries[bisect_left(wait_class.entries, (entry.rank,))] = less
        own[int(entry.rank[-1])] = less
        wait_class.volume -= 1
        self.wake(wait_class)
        return True

    def dequeue(self, job: Job) -> None:
        for entry in self.by_job.pop(job):
            wait_class, account = entry.wait_class, entry.wait_class.account
            place = (
                0
                if wait_class.entries[0] is entry
                else bisect_left(wait_class.entries, (entry.rank,))
            )
            del wait_class.entries[place]
            wait_class.volume -= entry.volume
            if not wait_class.entries:
                self._close(wait_class)
            elif not place:
                self.wake(wait_class)
            if account.splits_users:
                self.wake_limited_by(account)

    def wake(self, wait_class: WaitClass) -> None:
        if wait_class.wake_lists:
            self.unpark(wait_class)
        # Serving the work ahead of a class may have emptied it.
        if wait_class.entries:
            self.awake[wait_class] = None

    def wake_all(self, wake_list: WakeList) -> None:
        for wait_class in list(wake_list):
            self.wake(wait_class)

    def wake_limited_by(self, account: Account) -> None:
        if wake_list := self.for_limit.pop(account, None):
            self.wake_all(wake_list)

    def unpark(self, wait_class: WaitClass) -> None:
        for wake_list in wait_class.wake_lists:
            wake_list.pop(wait_class, None)
        wait_class.wake_lists.clear()

    def park(self, wait_class: WaitClass, wake_list: WakeList) -> None:
        wake_list[wait_class] = None
        wait_class.wake_lists.append(wake_list)

    def park_for_room(self, wait_class: WaitClass) -> None:
        self.park(wait_class, self.for_room.setdefault(wait_class.unit, {}))

    def park_for_limit(self, wait_class: WaitClass, account: Account) -> None:
        self.park(wait_class, self.for_limit.setdefault(account, {}))

    def _close(self, wait_class: WaitClass) -> None:
        self.unpark(wait_class)
        self.awake.pop(wait_class, None)
        self.new.pop(wait_class, None)
        in_leaf = self.by_leaf[wait_class.account]
        del self.wait_classes[wait_class.key], in_leaf[wait_class]
        if not in_leaf:
            del self.by_leaf[wait_class.account]
        if not self.for_room.get(wait_class.unit, True):
            del self.for_room[wait_class.unit]
