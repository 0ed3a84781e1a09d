"""Logs and commands, passed on between people and the nodes service."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import aclosing
from functools import partial
from weakref import WeakValueDictionary

import grpc

from ganger.duplex import exchange
from ganger.errors import GangerError, Reason
from ganger.jobs.status import replica_rank
from ganger.transport import translated
from ganger.v1 import job_pb2, jobs_pb2, nodes_pb2, nodes_pb2_grpc, task_pb2
from ganger.v1.results_pb2 import FileChunk, FileQuery, LogExcerpt
from ganger_common.rpc.stalls import checked_input
from ganger_common.shell.shell import Shell
from ganger_jobs.archive import Archive
from ganger_jobs.kept_logs.copier import LogCopier
from ganger_jobs.reconciler.core import JobsCore
from ganger_jobs.reconciler.model.replica import MAX_ATTEMPTS_KEPT
from ganger_jobs.reconciler.storage.records import ListedJob
from ganger_jobs.scheduler_calls import Metadata

_MAX_PATH_BYTES = 4096
_NODE_LACKS_IT = (Reason.UNREACHABLE, Reason.WRONG_STATE, Reason.NOT_FOUND)


class News:
    """Wakes those who wait for a job to change."""

    def __init__(self) -> None:
        self._events: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def of(self, uid: str) -> asyncio.Event:
        return self._events.setdefault(uid, asyncio.Event())

    def publish(self, uids: Iterable[str]) -> None:
        for uid in uids if self._events else ():
            if event := self._events.pop(uid, None):
                event.set()


class ReplicaRelay:
    """Finds a replica's task for a permitted caller, and relays its log or a command."""

    def __init__(
        self,
        shell: Shell[JobsCore],
        news: News,
        channel: grpc.aio.Channel,
        metadata: Metadata,
        kept_logs: LogCopier,
    ) -> None:
        self.kept_logs = kept_logs
        self._shell = shell
        self._archive = Archive(shell)
        self._news = news
        self.stub = nodes_pb2_grpc.NodesServiceStub(channel)
        self._metadata = metadata

    async def read_log(
        self, entry: ListedJob, request: jobs_pb2.ReadLogRequest
    ) -> AsyncGenerator[task_pb2.LogChunk, None]:
        status = await self._logged_task(entry, request)
        if status is None:
            return
        query = task_pb2.LogQuery(
            task_id=status.task_id, offset=request.offset, follow=request.follow
        )
        kept = await self.kept_logs.read(status.task_id)
        if kept is None or kept.shortened:
            try:
                async with aclosing(self._from_node(status.node, query)) as chunks:
                    async for chunk in chunks:
                        query.offset = chunk.offset + len(chunk.data)
                        yield chunk
                return
            except GangerError as error:
                if kept is None or error.reason not in _NODE_LACKS_IT:
                    raise
        for chunk in _from_offset(kept, query.offset):
            yield chunk

    async def keep_logs(self, entries: Iterable[ListedJob]) -> int:
        """Returns how many logs the head lacks even so."""
        replicas: list[job_pb2.Replica] = []
        any_array = False
        for entry in entries:
            job = await self._shell.read(partial(_live, entry))
            own = job.replicas if job else await self._archive.replicas(entry)
            replicas += own
            any_array |= not own
        return await self.kept_logs.keep(replicas, all_finished=any_array)

    async def _from_node(
        self, node: str, query: task_pb2.LogQuery
    ) -> AsyncGenerator[task_pb2.LogChunk, None]:
        call = self.stub.ReadTaskLog(
            nodes_pb2.ReadTaskLogRequest(node=node, query=query), metadata=self._metadata
        )
        try:
            with translated():
                async for chunk in call:
                    yield chunk
        finally:
            call.cancel()

    async def _logged_task(
        self, entry: ListedJob, request: jobs_pb2.ReadLogRequest
    ) -> task_pb2.TaskStatus | None:
        """The task whose log this is, once an agent has it. None if it has no log."""
        number = request.attempt if request.HasField("attempt") else None
        while True:
            news = self._news.of(entry.job.uid)
            replica, may_start = await self._replica(entry, request.replica)
            attempts = [each for each in replica.attempts if number in (None, each.number)]
            if attempts:
                status = attempts[-1].status
                if status.node:
                    return status
                if status.state == task_pb2.TASK_STATE_ENDED or not request.follow:
                    return None
            elif not (request.follow and may_start) or _dropped(replica, number):
                if number is None or (request.follow and not _dropped(replica, number)):
                    return None
                raise _no_attempt(replica, number)
            await news.wait()

    async def _replica(self, entry: ListedJob, name: str) -> tuple[job_pb2.Replica, bool]:
        """A replica as it stands, and whether it may start again."""
        if live := await self._shell.read(lambda core, _: core.queries.replica(entry, name)):
            return live
        replicas = await self._archive.replicas(entry)
        if not replicas:
            raise GangerError(Reason.NOT_FOUND, f"job {entry.job.name} has been deleted")
        names = [each.name for each in replicas]
        return replicas[replica_rank(entry.job.name, names, name)], False

    async def read_files(
        self, entry: ListedJob, request: jobs_pb2.ReadFilesRequest
    ) -> AsyncGenerator[FileChunk, None]:
        if not 0 < len(request.path.encode()) <= _MAX_PATH_BYTES or "\0" in request.path:
            message = f"give a path of 1 to {_MAX_PATH_BYTES:,} bytes, with no NUL character"
            raise GangerError(Reason.INVALID_ARGUMENT, message)
        replica, _ = await self._replica(entry, request.replica)
        status = _started_task(replica, request.attempt if request.HasField("attempt") else None)
        query = FileQuery(task_id=status.task_id, path=request.path)
        call = self.stub.ReadTaskFiles(
            nodes_pb2.ReadTaskFilesRequest(node=status.node, query=query), metadata=self._metadata
        )
        try:
            with translated():
                async for chunk in call:
                    yield chunk
        except GangerError as error:
            message = f"cannot copy {request.path} from {replica.name}: {error.message}"
            if error.message.startswith(f"node {status.node} "):
                message += ". Wait for the node, or copy from another job that sees the same disk"
            raise GangerError(error.reason, message) from None
        finally:
            call.cancel()

    async def execute(
        self,
        entry: ListedJob,
        command: jobs_pb2.ReplicaCommand,
        requests: AsyncIterator[jobs_pb2.ExecReplicaRequest],
    ) -> AsyncGenerator[task_pb2.ExecOutput, None]:
        if not command.command:
            raise GangerError(Reason.INVALID_ARGUMENT, "give a command to run")
        task_id = await self._shell.write(
            lambda core, _: core.queries.running_task(entry, command.replica)
        )
        first = task_pb2.ExecCommand(task_id=task_id, command=command.command, id=command.id)
        if command.HasField("terminal"):
            first.terminal.CopyFrom(command.terminal)

        async def passed_on() -> AsyncGenerator[nodes_pb2.ExecTaskRequest, None]:
            yield nodes_pb2.ExecTaskRequest(command=first)
            async for request in requests:
                for piece in checked_input(request.input):
                    yield nodes_pb2.ExecTaskRequest(input=piece)

        call = self.stub.ExecTask(metadata=self._metadata)
        async with aclosing(exchange(call, passed_on())) as outputs:
            async for output in outputs:
                yield output
                if output.HasField("exit_code"):
                    return


def _live(entry: ListedJob, core: JobsCore, now: float) -> job_pb2.Job | None:
    return core.queries.with_replicas(entry)


def _from_offset(kept: LogExcerpt, offset: int) -> Iterator[task_pb2.LogChunk]:
    for chunk in kept.chunks:
        if chunk.offset + len(chunk.data) > offset:
            if chunk.offset <= offset:
                chunk.data = chunk.data[offset - chunk.offset :]
                chunk.offset, chunk.gap_cause = offset, ""
            yield chunk


def _started_task(replica: job_pb2.Replica, number: int | None) -> task_pb2.TaskStatus:
    attempts = [each for each in replica.attempts if number in (None, each.number)]
    if number is not None and not attempts:
        raise _no_attempt(replica, number)
    for attempt in reversed(attempts):
        status = attempt.status
        if status.HasField("start_time") or status.outcome == task_pb2.TASK_OUTCOME_INIT_FAILED:
            return status
    raise GangerError(Reason.WRONG_STATE, f"{replica.name} has not started, so it has no files")


def _dropped(replica: job_pb2.Replica, number: int | None) -> bool:
    """Of an attempt that the replica does not have."""
    return number is not None and bool(replica.attempts) and number < replica.attempts[-1].number


def _no_attempt(replica: job_pb2.Replica, number: int) -> GangerError:
    if _dropped(replica, number):
        why = f"only its first, its first failure and its last {MAX_ATTEMPTS_KEPT} are kept"
    elif replica.attempts:
        why = f"its latest is {replica.attempts[-1].number}"
    else:
        why = "it has not started"
    return GangerError(Reason.NOT_FOUND, f"{replica.name} has no attempt {number}: {why}")
