"""Waiting work, in wait classes: jobs of one queue and user that would all get the same answer.

Only the head of a class is tried. When it fails, the class is parked on a wake list for whatever
stopped it. So an event's cost grows with the number of classes, and like jobs add nothing to it.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable
from enum import IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from ganger_scheduler.engine.resources.shapes import PlacementUnit
from ganger_scheduler.engine.state.accounts import Account
from ganger_scheduler.engine.state.jobs import Job, Members

if TYPE_CHECKING:
    from ganger_scheduler.engine.state.obstacles import Obstacle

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
    """Its place in the leaf's order. No two are equal."""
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
        """It could not start even on an idle cluster."""
        self.fit_checked_epoch = -1
        """The cluster's epoch when `never_fits` was worked out."""
        self.called_in_for: Job | None = None
        """The job whose loans were last found not to be enough."""
        self.wake_lists: list[WakeList] = []


class Waitlist:
    """Every wait class. The next pass tries those that are `awake`."""

    def __init__(self) -> None:
        self.wait_classes: dict[Hashable, WaitClass] = {}
        self.awake: WakeList = {}
        self.accounts: dict[Account, None] = {}
        """The leaves that have wait classes."""
        self.new: WakeList = {}
        """The classes of whole minimums."""
        self.for_room: dict[PlacementUnit, WakeList] = {}
        self.for_job_end: WakeList = {}
        self.for_any_change: WakeList = {}

    def enqueue(
        self, job: Job, account: Account, unit: PlacementUnit, members: Members, stage: Stage
    ) -> None:
        demand = job.demand
        # Only the head is tried, so whatever can get one unit another answer belongs in the key.
        key = (account, unit, job.user, stage, job.longest_run, demand.schedule_timeout)
        wait_class = self.wait_classes.get(key)
        if wait_class is None:
            wait_class = self.wait_classes[key] = WaitClass(key, account, unit, job.user, stage)
            account.wait_classes[wait_class] = self.accounts[account] = None
            if stage is Stage.NEW:
                self.new[wait_class] = None
        first_group = members[0][0]
        slots = (
            sum([group.waiting for group in job.slot_groups])
            if stage is Stage.NEW
            else first_group.waiting
        )
        rank = (
            *account.ordering.rank(job, account),
            -first_group.request.priority,
            len(job.entries),
        )
        entry = WaitEntry(rank, job, members, wait_class, slots / unit.size)
        if wait_class.entries and rank < wait_class.entries[-1].rank:
            insort(wait_class.entries, entry)
        else:
            wait_class.entries.append(entry)
        wait_class.volume += entry.volume
        job.entries.append(entry)
        if wait_class.entries[0] is entry:
            self.wake(wait_class)

    def count_off(self, job: Job, members: Members) -> bool:
        """One more task of a growing job has started. Says whether its places still hold."""
        entry = next((each for each in job.entries if each.members is members), None)
        if (
            entry is None
            or entry.wait_class.stage is not Stage.GROWING
            or not members[0][0].waiting
        ):
            return False
        wait_class = entry.wait_class
        if wait_class.account.ordering.depends_on_use:
            return False
        less = entry._replace(volume=entry.volume - 1)
        wait_class.entries[bisect_left(wait_class.entries, (entry.rank,))] = less
        job.entries[int(entry.rank[-1])] = less
        wait_class.volume -= 1
        self.wake(wait_class)
        return True

    def dequeue(self, job: Job) -> None:
        for entry in job.entries:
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
                self.wake_all(account.parked)
        job.entries.clear()

    def wake(self, wait_class: WaitClass) -> None:
        if wait_class.wake_lists:
            self.unpark(wait_class)
        # Serving the work ahead of a class may have emptied it.
        if wait_class.entries:
            self.awake[wait_class] = None

    def wake_all(self, wake_list: WakeList) -> None:
        for wait_class in list(wake_list):
            self.wake(wait_class)

    def unpark(self, wait_class: WaitClass) -> None:
        for wake_list in wait_class.wake_lists:
            wake_list.pop(wait_class, None)
        wait_class.wake_lists.clear()

    def park(self, wait_class: WaitClass, wake_list: WakeList) -> None:
        wake_list[wait_class] = None
        wait_class.wake_lists.append(wake_list)

    def park_for_room(self, wait_class: WaitClass) -> None:
        self.park(wait_class, self.for_room.setdefault(wait_class.unit, {}))

    def _close(self, wait_class: WaitClass) -> None:
        self.unpark(wait_class)
        self.awake.pop(wait_class, None)
        self.new.pop(wait_class, None)
        del self.wait_classes[wait_class.key], wait_class.account.wait_classes[wait_class]
        if not wait_class.account.wait_classes:
            del self.accounts[wait_class.account]
        if not self.for_room.get(wait_class.unit, True):
            del self.for_room[wait_class.unit]
