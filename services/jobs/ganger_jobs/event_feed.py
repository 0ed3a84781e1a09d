"""The events of many jobs in the order of their times, read from where each job keeps its own.

Nothing more is stored for it. A stream's place is a time by the head's clock, up to which it has
sent everything, so a client can go on from there after a restart.
"""

import asyncio
import heapq
import json
from collections.abc import AsyncGenerator, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ganger.frames import split
from ganger.v1 import job_pb2, jobs_pb2
from ganger_common.identity import Identity, Role
from ganger_common.paging import page_size
from ganger_common.shell.shell import Shell
from ganger_jobs.reconciler.core import JobsCore
from ganger_jobs.reconciler.model.states import OVER
from ganger_jobs.reconciler.permissions import Permissions
from ganger_jobs.scheduler_calls import SchedulerCalls

MAX_EVENTS = 10_000
"""In one update. A reader who falls further behind gets the latest."""
_BATCH = 500
_PAUSE_SECONDS = 0.2
"""So that on a busy cluster one look serves many changes."""
_RIGHTS_SECONDS = 5.0
"""How long the list of the queues that a caller administers is believed."""
_FINISHED = """
SELECT finish_number, summary, events FROM jobs JOIN histories USING (number)
WHERE {} AND (? OR +user = ? OR queue IN (SELECT value FROM json_each(?)))
ORDER BY finish_number DESC LIMIT ?
"""


class _Found(NamedTuple):
    """Sorts by time, and within one job and one moment as the events were added."""

    time: float
    uid: str
    position: int
    told: jobs_pb2.JobEvent


@dataclass(eq=False)
class _Follower:
    changed: set[str] | None = None
    """The uids to look at, or None for all."""
    news: asyncio.Event = field(default_factory=asyncio.Event)


class _Look:
    """Gathers the latest events of a span of time."""

    def __init__(self, after: float, until: float, limit: int) -> None:
        self._after, self._until, self._limit = after, until, limit
        self.found: list[_Found] = []
        self.seen: set[str] = set()
        self.later: set[str] = set()
        """The jobs that also have events after the span."""
        self.unsettled = False

    def add(self, job: job_pb2.Job, events: Sequence[job_pb2.Event]) -> bool:
        """Return whether any of them is among the latest so far."""
        if job.uid in self.seen:
            return True
        self.seen.add(job.uid)
        self.unsettled |= not (job.settled and job.state in OVER)
        kept = False
        for position in reversed(range(len(events))):
            time, full = events[position].event_time, len(self.found) == self._limit
            if time <= self._after or (full and time <= self.found[0].time):
                break
            if time > self._until:
                self.later.add(job.uid)
                continue
            told = jobs_pb2.JobEvent(
                job=jobs_pb2.JobRef(name=job.name, namespace=job.namespace, uid=job.uid),
                user=job.user,
                event=events[position],
            )
            push = heapq.heapreplace if full else heapq.heappush
            push(self.found, _Found(time, job.uid, position, told))
            kept = True
        return kept


class EventFeed:
    """Serves `WatchEvents`."""

    def __init__(self) -> None:
        self._followers: set[_Follower] = set()

    def publish(self, uids: Iterable[str]) -> None:
        """Call it once the changes to these jobs are on disk."""
        for follower in self._followers:
            if follower.changed is not None:
                follower.changed.update(uids)
                if len(follower.changed) > MAX_EVENTS:
                    follower.changed = None
            follower.news.set()

    async def watch(
        self,
        shell: Shell[JobsCore],
        scheduler: SchedulerCalls,
        request: jobs_pb2.WatchEventsRequest,
        who: Identity,
        uid: str,
    ) -> AsyncGenerator[jobs_pb2.WatchEventsResponse, None]:
        """With a `uid`, only that job's, which the caller has been found to control."""
        after, limit = request.after_time, page_size(request.limit, MAX_EVENTS, MAX_EVENTS)
        follower, rights, rights_time, first = _Follower(), Permissions(who), 0.0, True
        self._followers.add(follower)
        try:
            while True:
                follower.news.clear()
                # Once this returns, all before that time is on disk, and has been published.
                until = await shell.read(lambda _, now: now)
                changed, follower.changed = follower.changed, set()
                if abs(until - rights_time) > _RIGHTS_SECONDS and not uid:
                    rights = await scheduler.permissions(who, [job_pb2.Job()])
                    rights_time = until
                look = _Look(after, until, limit)
                await _gather(shell, look, None if uid else rights, [uid] if uid else changed)
                if look.found or first:
                    events = [each.told for each in sorted(look.found)]
                    for part in split(jobs_pb2.WatchEventsResponse(events=events, time=until)):
                        yield part
                if not request.follow or (uid and not look.unsettled and not look.later):
                    return
                after, limit, first = until, MAX_EVENTS, False
                if follower.changed is not None:
                    follower.changed |= look.later
                if not look.later:
                    await follower.news.wait()
                await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            self._followers.discard(follower)


async def _gather(
    shell: Shell[JobsCore], look: _Look, rights: Permissions | None, uids: Collection[str] | None
) -> None:
    """Memory first, and then the disk, since that is the way in which jobs move."""

    def in_memory(core: JobsCore, now: float) -> None:
        jobs = core.registry.jobs
        for job in reversed(jobs.values()) if uids is None else filter(None, map(jobs.get, uids)):
            if rights is None or rights.controls(job.view):
                look.add(job.view, job.events.kept.events)

    await shell.read(in_memory)
    if rights is None or rights.caller.role is Role.ADMIN:
        whose: tuple[object, ...] = (True, "", "[]")
    else:
        whose = (False, rights.caller.user, json.dumps(list(rights.queues)))

    async def on_disk(test: str, value: object, most: int) -> int:
        """Return the number below which there may be more, or 0."""
        rows = await shell.reader.query(_FINISHED.format(test), (value, *whose, most))
        added = [
            look.add(job_pb2.Job.FromString(job), jobs_pb2.ListEventsResponse.FromString(it).events)
            for _, job, it in rows
        ]
        return int(rows[-1][0]) if len(rows) == most and any(added) else 0

    if uids is None:
        below = 2**62
        while below:
            below = await on_disk("finish_number < ?", below, _BATCH)
    elif rest := [uid for uid in uids if uid not in look.seen]:
        await on_disk("uid IN (SELECT value FROM json_each(?))", json.dumps(rest), len(rest))
