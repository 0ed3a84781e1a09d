"""Waiting work, in lines of jobs that would all get the same answer.

Only the head of a line is tried. When it fails the line sleeps on whatever stopped it, so the
cost of an event does not grow with the number of jobs that wait.
"""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections.abc import Hashable
from enum import IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from ganger_scheduler.engine.state.accounts import Account
from ganger_scheduler.engine.state.amounts import MEMORY, ONE
from ganger_scheduler.engine.state.jobs import Job, Members
from ganger_scheduler.engine.state.shapes import Unit
from ganger_scheduler.queues import JobOrder

if TYPE_CHECKING:
    from ganger_scheduler.engine.state.obstacles import Obstacle

Bed = dict["Line", None]


class Stage(IntEnum):
    NEW = auto()
    """The unit is the job's minimum."""
    CLAIMING = auto()
    """One more task of a job whose minimum waits for its victims."""
    GROWING = auto()
    """One more task of a job whose minimum runs, or is done."""


class Entry(NamedTuple):
    rank: tuple[float, ...]
    """Its place in the leaf's order. No two are equal."""
    job: Job
    members: Members
    line: Line
    volume: float
    """All that the job waits for here, in units."""


class Line:
    def __init__(self, key: Hashable, account: Account, unit: Unit, user: str, stage: Stage):
        self.key = key
        self.account = account
        self.unit = unit
        self.user = user
        self.stage = stage
        self.entries: list[Entry] = []
        self.volume = 0.0
        self.obstacle: Obstacle | None = None
        """What stopped it last."""
        self.hopeless = False
        """It could not start even on an idle cluster."""
        self.vetted = -1
        """The cluster's epoch when `hopeless` was worked out."""
        self.called_in_for: Job | None = None
        """The job whose loans were last found not to be enough."""
        self.beds: list[Bed] = []


class Waitlist:
    def __init__(self) -> None:
        self.lines: dict[Hashable, Line] = {}
        self.awake: Bed = {}
        self.accounts: dict[Account, None] = {}
        """The leaves that have lines."""
        self.new: Bed = {}
        """The lines of whole minimums."""
        self.for_room: dict[Unit, Bed] = {}
        self.for_job_end: Bed = {}
        self.for_any_change: Bed = {}

    def file(self, job: Job, account: Account, unit: Unit, members: Members, stage: Stage) -> None:
        demand = job.demand
        key = (account, unit, job.user, stage, job.longest_run, demand.schedule_timeout)
        line = self.lines.get(key)
        if line is None:
            line = self.lines[key] = Line(key, account, unit, job.user, stage)
            account.lines[line] = self.accounts[account] = None
            if stage is Stage.NEW:
                self.new[line] = None
        first = members[0][0]
        slots = sum([part.waiting for part in job.parts]) if stage is Stage.NEW else first.waiting
        rank = (*job_rank(job, account), -first.request.priority, len(job.entries))
        entry = Entry(rank, job, members, line, slots / unit.size)
        if line.entries and rank < line.entries[-1].rank:
            insort(line.entries, entry)
        else:
            line.entries.append(entry)
        line.volume += entry.volume
        job.entries.append(entry)
        if line.entries[0] is entry:
            self.wake(line)

    def count_off(self, job: Job, members: Members) -> bool:
        """One more task of a growing job has started. Says whether its places still hold."""
        entry = next((each for each in job.entries if each.members is members), None)
        if entry is None or entry.line.stage is not Stage.GROWING or not members[0][0].waiting:
            return False
        line = entry.line
        if line.account.queue.job_order is not JobOrder.FIFO:
            return False
        less = entry._replace(volume=entry.volume - 1)
        line.entries[bisect_left(line.entries, (entry.rank,))] = less
        job.entries[int(entry.rank[-1])] = less
        line.volume -= 1
        self.wake(line)
        return True

    def unfile(self, job: Job) -> None:
        for entry in job.entries:
            line, account = entry.line, entry.line.account
            place = 0 if line.entries[0] is entry else bisect_left(line.entries, (entry.rank,))
            del line.entries[place]
            line.volume -= entry.volume
            if not line.entries:
                self._close(line)
            elif not place:
                self.wake(line)
            if account.splits_users:
                self.wake_all(account.sleepers)
        job.entries.clear()

    def wake(self, line: Line) -> None:
        if line.beds:
            self.rise(line)
        # Serving the work ahead of a line may have emptied it.
        if line.entries:
            self.awake[line] = None

    def wake_all(self, bed: Bed) -> None:
        for line in list(bed):
            self.wake(line)

    def rise(self, line: Line) -> None:
        for bed in line.beds:
            bed.pop(line, None)
        line.beds.clear()

    def sleep(self, line: Line, bed: Bed) -> None:
        bed[line] = None
        line.beds.append(bed)

    def sleep_for_room(self, line: Line) -> None:
        self.sleep(line, self.for_room.setdefault(line.unit, {}))

    def _close(self, line: Line) -> None:
        self.rise(line)
        self.awake.pop(line, None)
        self.new.pop(line, None)
        del self.lines[line.key], line.account.lines[line]
        if not line.account.lines:
            del self.accounts[line.account]
        if not self.for_room.get(line.unit, True):
            del self.for_room[line.unit]


def job_rank(job: Job, account: Account) -> tuple[float, ...]:
    """A job's place in its leaf: lower goes first."""
    queue, age = account.queue, job.age
    if queue.job_order is JobOrder.FIFO:
        return (-job.priority, *age)
    # Jobs that ask for no memory are told apart by their dominant share.
    use: list[float] = [job.held[MEMORY], account.pool.share(tuple(_held(job)))]
    if queue.size_based_weight:
        wanted = sum(p.request.count * dict(p.shape.ask).get(MEMORY, ONE) for p in job.parts)
        use = [each / math.log2(1 + max(wanted / ONE, 1)) for each in use]
    return (*use, *age)


def _held(job: Job) -> list[tuple[str, int]]:
    return [item for item in job.held.items() if item[1]]
