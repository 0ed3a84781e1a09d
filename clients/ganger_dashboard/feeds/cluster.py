"""The queues, the nodes and the jobs: all of them at first, and then those that change."""

import heapq
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ganger.errors import GangerError, Reason
from ganger.frames import joined
from ganger.v1 import job_pb2, jobs_pb2, nodes_pb2
from ganger_dashboard import shapes
from ganger_dashboard.viewer import Json, ThrottledEvent, Viewer, together

FINISHED_JOBS = 1000
EXPLAINED_JOBS = 10
"""How many waiting jobs get an explanation, starting with the oldest."""
POLL_SECONDS = 2
"""Nothing announces a new queue file, or a new reason to wait."""

Item = TypeVar("Item")


@dataclass
class _Changes(Generic[Item]):
    """The latest state of each item that the browser has yet to be sent."""

    key: Callable[[Item], str]
    shape: Callable[[Item], Json]
    snapshot: bool = False
    items: dict[str, Item] = field(default_factory=dict)

    def add(self, items: Iterable[Item], *, snapshot: bool) -> None:
        if snapshot:
            self.snapshot, self.items = True, {}
        self.items.update((self.key(item), item) for item in items)

    def take(self) -> Json | None:
        if not (self.snapshot or self.items):
            return None
        taken = {"snapshot": self.snapshot, "items": [*map(self.shape, self.items.values())]}
        self.snapshot, self.items = False, {}
        return taken


async def cluster_feed(viewer: Viewer, request: Json) -> None:
    await _ClusterFeed(viewer).run()


class _ClusterFeed:
    """Sends one viewer the cluster's queues, nodes and jobs, and then their changes."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._client = viewer.client
        self._jobs = _Changes[job_pb2.Job](lambda job: job.uid, shapes.job_row)
        self._nodes = _Changes[nodes_pb2.Node](lambda node: node.name, shapes.node)
        self._waiting_since: dict[str, float] = {}
        self._to_send, self._queues_stale, self._reasons_stale = (
            ThrottledEvent(),
            ThrottledEvent(),
            ThrottledEvent(),
        )

    async def run(self) -> None:
        await together(
            self._viewer.keep("nodes", self._watch_nodes),
            self._viewer.keep("jobs", self._watch_jobs),
            self._viewer.keep("scheduler", self._read_queues),
            self._explain(),
            self._send_changes(),
        )

    def _updates(self, method: Any, request: Any) -> AsyncGenerator[Any, None]:
        # The client's own watches hide outages and snapshots, and the page must know of both.
        return self._client.connection.stream(method, request, persist=False, read=joined)

    def _changed(self) -> None:
        self._to_send.set()
        self._queues_stale.set()

    async def _watch_nodes(self) -> None:
        token = await self._client.own_token()
        await self._viewer.show(viewer={"user": token.user, "role": token.role})
        watch = self._client.connection.nodes.WatchNodes
        async with aclosing(self._updates(watch, nodes_pb2.WatchNodesRequest)) as updates:
            async for update in updates:
                self._nodes.add(update.nodes, snapshot=update.frame.snapshot)
                self._changed()
                await self._viewer.reached("nodes")
        raise GangerError(Reason.UNREACHABLE, "the nodes service ended its watch")

    async def _watch_jobs(self) -> None:
        watch = self._client.connection.jobs.WatchJobs
        async with aclosing(self._updates(watch, jobs_pb2.WatchJobsRequest)) as updates:
            async for update in updates:
                jobs = list(update.jobs)
                if update.frame.snapshot:
                    self._waiting_since.clear()
                    over = (job_pb2.JOB_STATE_SUCCEEDED, job_pb2.JOB_STATE_FAILED)
                    jobs += await self._client.list_jobs(states=over, limit=FINISHED_JOBS)
                self._note_waiting(jobs)
                self._jobs.add(jobs, snapshot=update.frame.snapshot)
                self._changed()
                await self._viewer.reached("jobs")
        raise GangerError(Reason.UNREACHABLE, "the jobs service ended its watch")

    def _note_waiting(self, jobs: list[job_pb2.Job]) -> None:
        for job in jobs:
            if job.state == job_pb2.JOB_STATE_PENDING:
                self._waiting_since[job.uid] = job.create_time
                if len(self._waiting_since) <= EXPLAINED_JOBS:
                    self._reasons_stale.set()
            else:
                self._waiting_since.pop(job.uid, None)

    async def _read_queues(self) -> None:
        while True:
            await self._viewer.show(queues=[*map(shapes.queue, await self._client.list_queues())])
            await self._viewer.reached("scheduler")
            await self._queues_stale.wait(POLL_SECONDS)

    async def _explain(self) -> None:
        while True:
            await self._reasons_stale.wait(POLL_SECONDS)
            since, reasons = self._waiting_since, {}
            for uid in heapq.nsmallest(EXPLAINED_JOBS, since, key=lambda uid: (since[uid], uid)):
                try:
                    reasons[uid] = shapes.why(await self._client.explain(jobs_pb2.JobRef(uid=uid)))
                except GangerError:
                    continue  # The job has gone, or the watches are about to report the cause.
            await self._viewer.show(reasons=reasons)

    async def _send_changes(self) -> None:
        while True:
            await self._to_send.wait()
            parts = {"jobs": self._jobs.take(), "nodes": self._nodes.take()}
            await self._viewer.send(**{name: part for name, part in parts.items() if part})
