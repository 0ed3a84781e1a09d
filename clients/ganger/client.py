"""The asyncio client."""

import asyncio
import os
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Self

from ganger.config import ClientConfig
from ganger.connection import Connection
from ganger.duplex import exchange, input_pieces
from ganger.errors import GangerError, Reason
from ganger.frames import joined
from ganger.jobs.logs import JobName, LogPiece, all_logs, one_log
from ganger.jobs.manifests import Manifest, manifest_file
from ganger.jobs.scripts import add_scripts
from ganger.jobs.status import finished, state_name
from ganger.v1 import history_pb2, jobs_pb2, nodes_pb2, scheduler_pb2, tokens_pb2
from ganger.v1.demand_pb2 import Explanation, SchedulingOptions
from ganger.v1.job_pb2 import Event, Job, JobState
from ganger.v1.jobs_pb2 import JobRef
from ganger.v1.nodes_pb2 import Node, NodeChange
from ganger.v1.queue_pb2 import Queue
from ganger.v1.task_pb2 import ExecInput, ExecOutput, TerminalSize


def job_ref(job: JobName) -> JobRef:
    if isinstance(job, str):
        namespace, _, name = job.strip().rpartition("/")
        return JobRef(namespace=namespace, name=name)
    return job if isinstance(job, JobRef) else JobRef(uid=job.uid)


def _request_id() -> str:
    return uuid.uuid4().hex


def _is_over(job: Job) -> bool:
    """Whoever waits for a job goes on to read what the ranks have written."""
    return finished(job) and not job.finishing


class AsyncClient:
    """Talks to one cluster. Every method raises GangerError, whose `reason` says what went wrong.

    `config` defaults to the file that GANGER_CONFIG names.
    """

    def __init__(self, config: ClientConfig | Path | str | None = None) -> None:
        if not isinstance(config, ClientConfig):
            config = ClientConfig.load(None if config is None else Path(config))
        self.connection = Connection(config)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.connection.aclose()

    # Jobs

    async def submit(
        self,
        *manifests: Manifest,
        queue: str = "",
        priority: int | None = None,
        env: Mapping[str, str] | None = None,
        working_directory: Path | str | None = None,
        time_limit: float | None = None,
        grace: float | None = None,
        replace: bool = False,
        dry_run: bool = False,
    ) -> jobs_pb2.SubmitJobsResponse:
        """Submit all the jobs in the manifests, or none. Returns once they are on disk."""
        request = jobs_pb2.SubmitJobsRequest(
            request_id=_request_id(),
            files=map(manifest_file, manifests),
            queue=queue,
            priority=priority,
            env=env,
            working_directory=str(Path(working_directory or ".").absolute()),
            path=os.environ.get("PATH", ""),
            time_limit_seconds=time_limit,
            scheduling=SchedulingOptions(grace_seconds=grace),
            replace=replace,
            validate_only=dry_run,
            offer_scripts=True,
        )
        method = self.connection.jobs.SubmitJobs
        answer = await self.connection.call(method, request)
        if answer.wanted_scripts:
            add_scripts(request, answer.wanted_scripts)
            answer = await self.connection.call(method, request)
        return answer

    async def get(self, job: JobName) -> Job:
        return await self.connection.call(self.connection.jobs.GetJob, job_ref(job))

    async def list_jobs(
        self,
        *,
        namespace: str = "",
        user: str = "",
        queue: str = "",
        states: Iterable[JobState.ValueType] = (),
        limit: int | None = None,
    ) -> list[Job]:
        """The jobs that match, newest first."""
        request = jobs_pb2.ListJobsRequest(
            page_size=min(limit or 1000, 1000),
            namespace=namespace,
            user=user,
            queue=queue,
            states=states,
        )
        jobs: list[Job] = []
        listed = self.connection.pages(self.connection.jobs.ListJobs, request, "jobs")
        async with aclosing(listed):
            while len(jobs) != limit and (job := await anext(listed, None)) is not None:
                jobs.append(job)
        return jobs

    async def head_time(self) -> float:
        """The Unix time by the head's clock, for the ages of jobs and their events."""
        request = jobs_pb2.ListJobsRequest(page_size=1)
        page = await self.connection.call(self.connection.jobs.ListJobs, request)
        return page.head_time or time.time()  # A head of 0.1.0 does not say.

    async def watch(self, *jobs: JobName, replicas: bool = False) -> AsyncGenerator[Job, None]:
        """Each of these jobs now and as it changes, through restarts, until all have settled.

        With no jobs named, every job, without end.
        """
        request = jobs_pb2.WatchJobsRequest(jobs=map(job_ref, jobs), replicas=replicas)
        method = self.connection.jobs.WatchJobs
        updates = self.connection.stream(method, lambda: request, persist=True, read=joined)
        async with aclosing(updates):
            async for update in updates:
                if update.frame.snapshot and jobs:
                    # After a reconnect, a name might mean a newer job.
                    del request.jobs[:]
                    request.jobs.extend(map(job_ref, update.jobs))
                for job in update.jobs:
                    yield job

    async def wait(self, job: JobName, timeout: float | None = None) -> Job:
        """The job, once it has succeeded, failed or been deleted.

        It also waits for ranks that are `finishing`, as far as the timeout allows.
        """
        [ended] = await self.wait_all([job], timeout)
        return ended

    async def wait_all(self, jobs: Sequence[JobName], timeout: float | None = None) -> list[Job]:
        """As `wait`, for many jobs over one stream."""
        if not jobs:
            return []
        # Even with no time allowed, a job that has already ended is an answer.
        known = [job if isinstance(job, Job) else await self._look_up(job) for job in jobs]
        latest = {job.uid: job for job in known}
        waiting = {job.uid for job in known if not _is_over(job)}
        changes = self.watch(*(latest[uid] for uid in waiting))
        try:
            async with asyncio.timeout(timeout), aclosing(changes):
                while waiting:
                    job = await anext(changes)
                    latest[job.uid] = job
                    if _is_over(job):
                        waiting.discard(job.uid)
        except TimeoutError:
            if late := next((job for job in latest.values() if not finished(job)), None):
                message = f"{late.name} is still {state_name(late)} after {timeout:g} s"
                raise GangerError(Reason.TIMED_OUT, message) from None
        return [latest[job.uid] for job in known]

    async def _look_up(self, job: JobName) -> Job:
        try:
            return await self.get(job)
        except GangerError as error:
            if error.reason is not Reason.NOT_FOUND:
                raise
        # Only a watch finds a job that its time to live has just deleted.
        async with aclosing(self.watch(job)) as changes:
            return await anext(changes)

    async def cancel(self, job: JobName, *, force: bool = False) -> Job:
        """Stop a job, and keep its record and logs. `force` gives it no grace period."""
        request = jobs_pb2.ChangeJobRequest(request_id=_request_id(), job=job_ref(job), force=force)
        return await self.connection.call(self.connection.jobs.CancelJob, request)

    async def delete(self, job: JobName, *, force: bool = False) -> Job:
        """Stop a job, and forget it."""
        request = jobs_pb2.ChangeJobRequest(request_id=_request_id(), job=job_ref(job), force=force)
        return await self.connection.call(self.connection.jobs.DeleteJob, request)

    async def suspend(self, job: JobName) -> Job:
        request = jobs_pb2.ChangeJobRequest(request_id=_request_id(), job=job_ref(job))
        return await self.connection.call(self.connection.jobs.SuspendJob, request)

    async def resume(self, job: JobName) -> Job:
        request = jobs_pb2.ChangeJobRequest(request_id=_request_id(), job=job_ref(job))
        return await self.connection.call(self.connection.jobs.ResumeJob, request)

    async def explain(self, job: JobName) -> Explanation:
        """Why the job waits."""
        return await self.connection.call(self.connection.jobs.ExplainJob, job_ref(job))

    async def events(self, job: JobName) -> list[Event]:
        request = jobs_pb2.ListEventsRequest(job=job_ref(job))
        method = self.connection.jobs.ListEvents
        return [event async for event in self.connection.pages(method, request, "events")]

    async def read_log(
        self, job: JobName, replica: str, attempt: int | None = None, *, follow: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """The log of one attempt of one replica; by default, of the latest.

        Where output is missing there is a line that says how much.
        """
        request = jobs_pb2.ReadLogRequest(
            job=job_ref(job), replica=replica, attempt=attempt, follow=follow
        )
        async with aclosing(one_log(self.connection, request, persist=follow)) as parts:
            async for data, _ in parts:
                yield data

    def logs(
        self, job: JobName, *, replica: str = "", attempt: int | None = None, follow: bool = False
    ) -> AsyncGenerator[LogPiece, None]:
        """The logs of all attempts of all replicas. With `follow`, until the job has settled."""
        return all_logs(self, job, replica, attempt, follow)

    async def exec(
        self,
        job: JobName,
        command: Sequence[str],
        *,
        replica: str = "",
        inputs: AsyncIterable[ExecInput] | None = None,
        terminal: TerminalSize | None = None,
        id: str = "",
    ) -> AsyncGenerator[ExecOutput, None]:
        """Run a command inside a running replica. The last output has its exit code.

        A command with an `id` outlasts the call, and another call with that id takes it up.
        """

        async def requests() -> AsyncGenerator[jobs_pb2.ExecReplicaRequest, None]:
            first = jobs_pb2.ReplicaCommand(
                job=job_ref(job), replica=replica, command=command, terminal=terminal, id=id
            )
            yield jobs_pb2.ExecReplicaRequest(command=first)
            if inputs is not None:
                async for given in inputs:
                    for piece in input_pieces(given):
                        yield jobs_pb2.ExecReplicaRequest(input=piece)
            yield jobs_pb2.ExecReplicaRequest(input=ExecInput(close_stdin=True))

        call = self.connection.jobs.ExecReplica(metadata=self.connection.metadata)
        async with aclosing(exchange(call, requests())) as outputs:
            async for output in outputs:
                yield output

    # Queues

    async def list_queues(self) -> list[Queue]:
        """The tree, parents first."""
        method, request = self.connection.scheduler.ListQueues, scheduler_pb2.ListQueuesRequest()
        return [queue async for queue in self.connection.pages(method, request, "queues")]

    async def get_queue_config(self) -> scheduler_pb2.QueueConfig:
        request = scheduler_pb2.GetQueueConfigRequest()
        return await self.connection.call(self.connection.scheduler.GetQueueConfig, request)

    async def apply_queues(
        self, file_name: str, text: str, *, dry_run: bool = False
    ) -> scheduler_pb2.ApplyQueueConfigResponse:
        """Replace the queue configuration. The name's ending tells XML from YAML."""
        request = scheduler_pb2.ApplyQueueConfigRequest(
            request_id=_request_id(),
            config=scheduler_pb2.QueueConfig(file_name=file_name, text=text),
            validate_only=dry_run,
        )
        return await self.connection.call(self.connection.scheduler.ApplyQueueConfig, request)

    async def preview_queues(self, file_name: str, text: str) -> scheduler_pb2.Preview:
        """Which jobs would start or be evicted if this configuration were applied now."""
        config = scheduler_pb2.QueueConfig(file_name=file_name, text=text)
        request = scheduler_pb2.PreviewChangeRequest(config=config)
        return await self.connection.call(self.connection.scheduler.PreviewChange, request)

    # History

    async def usage(
        self, start: float, end: float | None = None, *, queue: str = "", user: str = ""
    ) -> history_pb2.Usage:
        """What each user held, waited for and lost in each leaf queue, between two Unix times."""
        request = history_pb2.GetUsageRequest(
            start_time=start, end_time=end, queue=queue, user=user
        )
        return await self.connection.call(self.connection.history.GetUsage, request)

    async def history(self, start: float, end: float | None = None) -> history_pb2.History:
        """The demands, runs and nodes that there were between two Unix times."""
        request = history_pb2.ReadHistoryRequest(start_time=start, end_time=end)
        method = self.connection.history.ReadHistory
        updates = self.connection.stream(method, lambda: request, persist=False, read=joined)
        async with aclosing(updates):
            return await anext(updates)

    async def usage_series(
        self, start: float, end: float | None = None, *, steps: int = 0, resource: str = "gpu"
    ) -> history_pb2.UsageSeries:
        """Each leaf queue's mean use of one resource, in equal steps between two Unix times."""
        request = history_pb2.GetUsageSeriesRequest(
            start_time=start, end_time=end, steps=steps, resource=resource
        )
        return await self.connection.call(self.connection.history.GetUsageSeries, request)

    # Tokens

    async def issue_token(
        self,
        user: str,
        role: str = "user",
        *,
        groups: Sequence[str] = (),
        lifetime: float | None = None,
    ) -> tokens_pb2.IssuedToken:
        """`role` is "user", "admin" or "agent"; or with no user, "join" or "metrics"."""
        request = tokens_pb2.IssueTokenRequest(
            request_id=_request_id(), user=user, role=role, groups=groups, lifetime_seconds=lifetime
        )
        return await self.connection.call(self.connection.tokens.IssueToken, request)

    async def own_token(self) -> tokens_pb2.Token:
        request = tokens_pb2.GetOwnTokenRequest()
        return await self.connection.call(self.connection.tokens.GetOwnToken, request)

    async def list_tokens(self) -> list[tokens_pb2.Token]:
        method, request = self.connection.tokens.ListTokens, tokens_pb2.ListTokensRequest()
        return [token async for token in self.connection.pages(method, request, "tokens")]

    async def revoke_tokens(
        self, ids: Sequence[str] = (), *, users: Sequence[str] = (), nodes: Sequence[str] = ()
    ) -> tokens_pb2.RevokeTokensResponse:
        request = tokens_pb2.RevokeTokensRequest(ids=ids, users=users, nodes=nodes)
        return await self.connection.call(self.connection.tokens.RevokeTokens, request)

    # Nodes

    async def list_nodes(self) -> list[Node]:
        method, request = self.connection.nodes.ListNodes, nodes_pb2.ListNodesRequest()
        return [node async for node in self.connection.pages(method, request, "nodes")]

    async def get_node(self, name: str) -> Node:
        request = nodes_pb2.GetNodeRequest(name=name)
        return await self.connection.call(self.connection.nodes.GetNode, request)

    async def watch_nodes(self) -> AsyncGenerator[Node, None]:
        """Every node now, and each one as it changes, without end."""
        method, request = self.connection.nodes.WatchNodes, nodes_pb2.WatchNodesRequest
        async with aclosing(
            self.connection.stream(method, request, persist=True, read=joined)
        ) as updates:
            async for update in updates:
                for node in update.nodes:
                    yield node

    async def resize_nodes(
        self,
        nodes: Sequence[str],
        resources: Mapping[str, float],
        *,
        overcommit_timeout: float | None = None,
        dry_run: bool = False,
    ) -> list[NodeChange]:
        """Change the resources named. With no timeout, nothing is ever evicted."""
        resizes = [
            nodes_pb2.NodeResize(
                node=node, resources=resources, overcommit_timeout_seconds=overcommit_timeout
            )
            for node in nodes
        ]
        return await self.apply_node_sizes(resizes, allow_unknown=False, dry_run=dry_run)

    async def apply_node_sizes(
        self,
        resizes: Sequence[nodes_pb2.NodeResize],
        *,
        allow_unknown: bool = True,
        dry_run: bool = False,
    ) -> list[NodeChange]:
        """Give each node a size of its own. That of an unknown node waits for it."""
        request = nodes_pb2.ResizeNodesRequest(
            request_id=_request_id(),
            resizes=resizes,
            allow_unknown=allow_unknown,
            validate_only=dry_run,
        )
        return [*(await self.connection.call(self.connection.nodes.ResizeNodes, request)).changes]

    async def preview_node_sizes(self, changes: Iterable[NodeChange]) -> scheduler_pb2.Preview:
        """Which jobs would start or be evicted, given what a dry run of a resize has returned."""
        sizes = [
            scheduler_pb2.NodeSize(
                name=node.name,
                resources=node.configured,
                gpus=node.gpus,
                overcommit_time=node.overcommit_time if "overcommit_time" in node else None,
            )
            for node in (change.node for change in changes)
        ]
        request = scheduler_pb2.PreviewChangeRequest(nodes=sizes)
        return await self.connection.call(self.connection.scheduler.PreviewChange, request)

    async def reset_nodes(self, nodes: Sequence[str]) -> list[NodeChange]:
        request = nodes_pb2.ResetNodesRequest(request_id=_request_id(), nodes=nodes)
        return [*(await self.connection.call(self.connection.nodes.ResetNodes, request)).changes]

    async def label_nodes(
        self,
        nodes: Sequence[str],
        labels: Mapping[str, str] | None = None,
        *,
        remove: Sequence[str] = (),
        partition: str | None = None,
        rack: str | None = None,
    ) -> list[NodeChange]:
        request = nodes_pb2.LabelNodesRequest(
            request_id=_request_id(),
            nodes=nodes,
            labels=labels,
            removed_labels=remove,
            partition=partition,
            rack=rack,
        )
        return [*(await self.connection.call(self.connection.nodes.LabelNodes, request)).changes]

    async def drain_nodes(
        self, nodes: Sequence[str], *, reason: str = "", deadline: float | None = None
    ) -> list[NodeChange]:
        """Keep new work off the nodes, and evict what still runs after `deadline` seconds."""
        request = nodes_pb2.DrainNodesRequest(
            request_id=_request_id(), nodes=nodes, reason=reason, deadline_seconds=deadline
        )
        return [*(await self.connection.call(self.connection.nodes.DrainNodes, request)).changes]

    async def undrain_nodes(self, nodes: Sequence[str]) -> list[NodeChange]:
        request = nodes_pb2.UndrainNodesRequest(request_id=_request_id(), nodes=nodes)
        return [*(await self.connection.call(self.connection.nodes.UndrainNodes, request)).changes]

    async def set_gpu_disabled(
        self, node: str, gpu: int, disabled: bool, *, overcommit_timeout: float | None = None
    ) -> list[NodeChange]:
        request = nodes_pb2.SetGpuDisabledRequest(
            request_id=_request_id(),
            node=node,
            gpu=gpu,
            disabled=disabled,
            overcommit_timeout_seconds=overcommit_timeout,
        )
        method = self.connection.nodes.SetGpuDisabled
        return [*(await self.connection.call(method, request)).changes]

    async def remove_nodes(self, nodes: Sequence[str], *, force: bool = False) -> list[NodeChange]:
        """`force` says that the hosts are down, so that their tasks may be replaced at once."""
        request = nodes_pb2.RemoveNodesRequest(request_id=_request_id(), nodes=nodes, force=force)
        return [*(await self.connection.call(self.connection.nodes.RemoveNodes, request)).changes]
