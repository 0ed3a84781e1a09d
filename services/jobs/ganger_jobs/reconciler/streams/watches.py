"""Tells watchers of the jobs that change."""

from collections.abc import Callable, Iterable
from functools import partial

from ganger.v1 import job_pb2, jobs_pb2, stream_pb2
from ganger_common.core.interface import Link, Outbox
from ganger_common.core.timers import Timers
from ganger_jobs.reconciler.model.job import Job
from ganger_jobs.reconciler.model.states import OVER
from ganger_jobs.reconciler.storage.registry import ArchiveRows, Registry

LARGE_JOB = 100
LARGE_JOB_SECONDS = 0.5
"""A job with more than `LARGE_JOB` replicas is sent with them at most this often."""
_SLIGHT_BYTES = 4096
"""A smaller update is copied, so that one who watches many jobs gets them together."""
_ALL = ""
TaskHandle = tuple[str, bool]
"""A uid, and whether its replicas are wanted too."""


class Watches:
    """The open watches, each of which gets a snapshot and then the jobs that change."""

    def __init__(self, registry: Registry, out: Outbox) -> None:
        self._registry = registry
        self._out = out
        self._watched: dict[Link, list[TaskHandle]] = {}
        self._watchers: dict[TaskHandle, dict[Link, None]] = {}
        self._delayed: Timers[str] = Timers()
        self._shared: dict[TaskHandle, jobs_pb2.WatchJobsResponse] = {}
        """One update for all who watch the same thing, or its cost would grow with their number."""

    def open(self, link: Link, request: jobs_pb2.WatchJobsRequest) -> None:
        """The request names jobs by uid. The snapshot leaves out those that are not in memory."""
        jobs = self._registry.jobs
        if request.jobs:
            uids = list(dict.fromkeys(ref.uid for ref in request.jobs if ref.uid in jobs))
            shown = [jobs[uid] for uid in uids]
            uids += dict.fromkeys(ref.uid for ref in request.jobs if self._is_to_be_made(ref.uid))
        else:
            uids, shown = [_ALL], [job for job in jobs.values() if not job.over]
        self._watched[link] = [(uid, request.replicas) for uid in uids]
        for watched in self._watched[link]:
            self._watchers.setdefault(watched, {})[link] = None
        snapshot = jobs_pb2.WatchJobsResponse(frame=stream_pb2.Frame(snapshot=True))
        snapshot.jobs.extend(job.describe(replicas=request.replicas) for job in shown)
        self._out.send(link, snapshot)

    def _is_to_be_made(self, uid: str) -> bool:
        entry = None if uid in self._registry.jobs else self._registry.entry(uid, ArchiveRows())
        return entry is not None and entry.job.state not in OVER

    def close(self, link: Link) -> None:
        for watched in self._watched.pop(link, ()):
            del self._watchers[watched][link]
            if not self._watchers[watched]:
                del self._watchers[watched]

    def announce(self, job: Job, now: float, *, summary: bool, replicas: bool) -> None:
        """`summary` and `replicas` say what has changed."""
        if not self._watchers:
            return
        if summary:
            self._send(job.summary, (job.uid, _ALL), replicas=False)
        if not (summary or replicas):
            return
        if len(job.replicas) <= LARGE_JOB or job.view.settled:
            self._send(partial(job.describe, replicas=True), (job.uid, _ALL), replicas=True)
        elif job.uid not in self._delayed:
            self._delayed.set(job.uid, now + LARGE_JOB_SECONDS)

    def announce_unmade(self, array: Job) -> None:
        """Members that are not made share their array's fate."""
        for uid, replicas in self._watchers:
            entry = self._registry.entry(uid, ArchiveRows()) if array.uid in uid else None
            if entry and entry.job.HasField("member") and not entry.job.member.made:
                self._send(partial(getattr, entry, "job"), (uid,), replicas=replicas)

    def announce_deleted(self, job: job_pb2.Job) -> None:
        for replicas in (False, True):
            self._send(lambda: job, (_ALL,), replicas=replicas)

    def advance(self, now: float) -> float | None:
        for uid in self._delayed.due(now):
            if job := self._registry.jobs.get(uid):
                self._send(partial(job.describe, replicas=True), (uid, _ALL), replicas=True)
        for watched, update in self._shared.items():
            slight = update.ByteSize() < _SLIGHT_BYTES
            for link in self._watchers.get(watched, ()):
                if slight:
                    self._out.changes(link, jobs_pb2.WatchJobsResponse).MergeFrom(update)
                else:
                    self._out.send(link, update)
        self._shared.clear()
        return self._delayed.next()

    def _send(
        self, describe: Callable[[], job_pb2.Job], uids: Iterable[str], *, replicas: bool
    ) -> None:
        for watched in ((uid, replicas) for uid in uids):
            if watched in self._watchers:
                if watched not in self._shared:
                    self._shared[watched] = jobs_pb2.WatchJobsResponse()
                self._shared[watched].jobs.append(describe())
