"""Calls that follow many jobs at once: their events, and a list of them as it changes."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from ganger.calls.cluster import queue_name
from ganger.connection import Connection
from ganger.errors import GangerError, Reason
from ganger.frames import joined
from ganger.jobs.labels import Rule, parse_selector
from ganger.jobs.references import JobName, States, job_ref, job_states
from ganger.jobs.status import finished, tally
from ganger.v1 import jobs_pb2
from ganger.v1.job_pb2 import JOB_STATE_DELETED, Job
from ganger.v1.queue_pb2 import Queue
from ganger.values import arguments

_REMEMBERED = 50_000
"""Finished jobs, so that none is told twice."""
_RETRY_SECONDS = 1.0


class WatchingCalls:
    """Part of `AsyncClient`."""

    connection: Connection

    async def watch_events(
        self, job: JobName | None = None, *, limit: int | None = 100, follow: bool = True
    ) -> AsyncGenerator[jobs_pb2.JobEvent, None]:
        """The latest `limit` events of all the jobs that the caller controls, or of one.

        A `limit` of None or 0 stands for the most, which is 10,000.
        With `follow`, each new one too, through restarts: without end, or until that job settles.
        """
        request = jobs_pb2.WatchEventsRequest(
            job=None if job is None else job_ref(job),
            limit=arguments.optional(arguments.whole, "limit", limit) or 0,
            follow=arguments.flag("follow", follow),
        )
        method = self.connection.jobs.WatchEvents
        updates = self.connection.stream(method, lambda: request, persist=follow, read=joined)
        async with aclosing(updates):
            async for update in updates:
                request.after_time, request.limit = update.time, 0
                for told in update.events:
                    if job is not None:  # After a reconnect, its name might mean a newer job.
                        request.job.CopyFrom(told.job)
                    yield told

    async def watch_list(
        self,
        *,
        namespace: str = "",
        user: str = "",
        queue: Queue | str = "",
        states: States = (),
        array: JobName | None = None,
        selector: str | None = None,
        limit: int | None = None,
    ) -> AsyncGenerator[list[Job], None]:
        """What `list_jobs` gives, but oldest first, and then without end the jobs that change.

        A job that no longer matches, or is deleted, comes a last time. An `array`'s members come
        once they are made.
        """
        request = jobs_pb2.ListJobsRequest(
            namespace=arguments.text("namespace", namespace),
            user=arguments.text("user", user),
            queue=queue_name(queue),
            states=job_states(states),
        )
        limit = arguments.optional(arguments.whole, "limit", limit, most=2**63)
        if selector is not None:
            request.selector = arguments.text("selector", selector)
            parse_selector(request.selector)  # An empty one is refused, and not taken for none.
        if array is not None:
            found = await self.connection.call(self.connection.jobs.GetJob, job_ref(array, "array"))
            request.array.name, request.array.namespace = found.name, found.namespace
        async with aclosing(_list_changes(self.connection, request, limit)) as changes:
            async for jobs in changes:
                yield jobs


async def _list_changes(
    connection: Connection, request: jobs_pb2.ListJobsRequest, limit: int | None
) -> AsyncGenerator[list[Job], None]:
    followed, everything = _FollowedList(connection, request), jobs_pb2.WatchJobsRequest()
    while True:
        method = connection.jobs.WatchJobs
        updates = connection.stream(method, lambda: everything, persist=True, read=joined)
        try:
            async with aclosing(updates):
                async for update in updates:
                    if not followed.begun:
                        yield await followed.begin(update.jobs, limit)
                        continue
                    missed = await followed.missed(update.jobs) if update.frame.snapshot else []
                    if changed := list(filter(followed.is_news, [*missed, *update.jobs])):
                        yield changed
        except GangerError as error:
            if error.reason is not Reason.UNREACHABLE or not followed.begun:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


class _FollowedList:
    """What has been told of a list. A watch's snapshot has only the jobs that are unfinished."""

    def __init__(self, connection: Connection, request: jobs_pb2.ListJobsRequest) -> None:
        self._connection = connection
        self._request = request
        self._rules = parse_selector(request.selector) if request.selector else []
        self.begun = 0.0
        """By the head's clock."""
        self._unfinished: dict[str, Job] = {}
        self._finished: dict[str, tuple[object, ...]] = {}

    async def begin(self, snapshot: Sequence[Job], limit: int | None) -> list[Job]:
        ask = jobs_pb2.ListJobsRequest(page_size=1)
        begun = (await self._connection.call(self._connection.jobs.ListJobs, ask)).head_time
        # What the stream has yet to bring would come after the list's newer word on the same job.
        live = {job.uid: job for job in snapshot if self._matches(job)}
        ended = {job.uid: job for job in await self._list(limit) if finished(job)}
        jobs = sorted((ended | live).values(), key=lambda job: job.create_time)
        jobs = list(filter(self.is_news, jobs))
        self.begun = begun or 1
        return jobs if limit is None else jobs[max(len(jobs) - limit, 0) :]

    async def missed(self, snapshot: Sequence[Job]) -> list[Job]:
        """The jobs that ended or were deleted while the stream was broken."""
        live = {job.uid for job in snapshot}
        try:
            listed = await self._list(_REMEMBERED // 10)
        except GangerError as error:
            if error.reason is not Reason.NOT_FOUND:
                raise
            listed = []  # The array has been deleted.
        ended = {
            job.uid: job
            for job in reversed(listed)
            if job.completion_time >= self.begun and job.uid not in live
        }
        for uid in [uid for uid in self._unfinished if uid not in live and uid not in ended]:
            try:
                ref = jobs_pb2.JobRef(uid=uid)
                ended[uid] = job = await self._connection.call(self._connection.jobs.GetJob, ref)
                job.ClearField("manifest")
                job.ClearField("replicas")
            except GangerError as error:
                if error.reason is not Reason.NOT_FOUND:
                    raise
                ended[uid] = Job()
                ended[uid].CopyFrom(self._unfinished[uid])
                ended[uid].state = JOB_STATE_DELETED
        return list(ended.values())

    def is_news(self, job: Job) -> bool:
        """Whether to tell of it. If so, it counts as told."""
        known = self._unfinished.pop(job.uid, None)
        before = _standing(known) if known else self._finished.pop(job.uid, None)
        if not self._matches(job):
            return before is not None
        if finished(job):
            self._finished[job.uid] = _standing(job)
            if len(self._finished) > _REMEMBERED:
                self._finished = dict(list(self._finished.items())[_REMEMBERED // 2 :])
        else:
            # A copy, since a part of an update keeps all of it in memory.
            self._unfinished[job.uid] = Job.FromString(job.SerializeToString())
        return before != _standing(job)

    async def _list(self, limit: int | None) -> list[Job]:
        request = jobs_pb2.ListJobsRequest(page_size=min(limit or 1000, 1000))
        request.MergeFrom(self._request)
        jobs: list[Job] = []
        listed = self._connection.pages(self._connection.jobs.ListJobs, request, "jobs")
        async with aclosing(listed):
            while len(jobs) != limit and (job := await anext(listed, None)) is not None:
                jobs.append(job)
        return jobs

    def _matches(self, job: Job) -> bool:
        """As `ListJobs` filters."""
        wanted, queue = self._request, self._request.queue.strip()
        if job.member.array != wanted.array.name or wanted.array.namespace not in (
            "",
            job.namespace,
        ):
            return False
        paths = (queue, f"root.{queue}")
        return (
            wanted.namespace in ("", job.namespace)
            and wanted.user in ("", job.user)
            and (queue in ("", job.queue.rpartition(".")[2]) or job.queue in paths)
            and (not wanted.states or job.state in wanted.states)
            and all(_has_label(job, rule) != rule.negated for rule in self._rules)
        )


def _has_label(job: Job, rule: Rule) -> bool:
    if (value := job.labels.get(rule.key)) is None:
        return False
    if rule.above is not None:
        return value.isdecimal() and int(value) > rule.above
    if rule.below is not None:
        return value.isdecimal() and int(value) < rule.below
    return not rule.values or value in rule.values


def _standing(job: Job) -> tuple[object, ...]:
    """What a line of a list shows, but for the times."""
    return job.state, job.queue, job.priority, job.held, tally(job.array)
