"""Gives agents their tasks' snapshots, which it reads from the jobs service."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ganger.connection import Connection
from ganger.errors import GangerError, Reason
from ganger.transport import translated
from ganger.v1 import snapshot_pb2, snapshot_pb2_grpc
from ganger.v1.results_pb2 import FileQuery
from ganger_common.access.interceptor import Context, allow, caller
from ganger_common.identity import Role
from ganger_common.shell.shell import Shell
from ganger_nodes.agent_calls import AgentCalls
from ganger_nodes.core.checks import JOBS_PREFIX
from ganger_nodes.core.core import NodesCore


class ContentServicer(snapshot_pb2_grpc.TaskContentServiceServicer):
    def __init__(self, peers: Connection, shell: Shell[NodesCore], agent_calls: AgentCalls) -> None:
        self._agent_calls = agent_calls
        self._peers = peers
        self._shell = shell

    @allow(Role.AGENT)
    async def FetchContent(
        self, request: snapshot_pb2.FetchContentRequest, context: Context
    ) -> AsyncGenerator[snapshot_pb2.ContentPiece, None]:
        agent = caller()
        task = self._shell.post(lambda core, now: core.task_of(request.task_id, agent))
        wanted = snapshot_pb2.ReadContentRequest(
            user=task.user, snapshot_id=task.workdir.snapshot_id, entries=request.entries
        )
        call = self._peers.snapshots.ReadContent(wanted, metadata=self._peers.metadata)
        try:
            with translated():
                async for piece in call:
                    yield piece
        finally:
            call.cancel()

    @allow(Role.AGENT)
    async def FetchEarlierCopy(
        self, request: snapshot_pb2.FetchEarlierCopyRequest, context: Context
    ) -> AsyncGenerator[snapshot_pb2.ContentPiece, None]:
        agent = caller()
        task = self._shell.post(lambda core, now: core.task_of(request.task_id, agent))
        if not task.id.startswith(JOBS_PREFIX):
            # Any other task's owner could name a task of somebody else's.
            raise GangerError(Reason.FORBIDDEN, "only a job's task may have an earlier copy")
        earlier = task.workdir.earlier
        query = FileQuery(task_id=earlier.task_id, path=earlier.path)
        async with aclosing(self._agent_calls.read_files(earlier.node, query)) as chunks:
            async for chunk in chunks:
                yield snapshot_pb2.ContentPiece(data=chunk.data, omission=chunk.omission)
