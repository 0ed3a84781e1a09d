"""Gives agents their tasks' snapshots, from the store that the jobs service keeps."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

from ganger.errors import GangerError, Reason
from ganger.v1 import snapshot_pb2, snapshot_pb2_grpc
from ganger.v1.results_pb2 import FileQuery
from ganger_common.access.interceptor import Context, allow, caller
from ganger_common.identity import Role
from ganger_common.shell.shell import Shell
from ganger_common.storage.snapshots import SnapshotStore, chosen, pieces, store_name
from ganger_nodes.agent_calls import AgentCalls
from ganger_nodes.core.checks import JOBS_PREFIX
from ganger_nodes.core.core import NodesCore


class ContentServicer(snapshot_pb2_grpc.TaskContentServiceServicer):
    def __init__(self, home: Path, shell: Shell[NodesCore], agent_calls: AgentCalls) -> None:
        self._agent_calls = agent_calls
        self._home = home
        self._shell = shell

    @allow(Role.AGENT)
    async def FetchContent(
        self, request: snapshot_pb2.FetchContentRequest, context: Context
    ) -> AsyncGenerator[snapshot_pb2.ContentPiece, None]:
        agent = caller()
        task = self._shell.post(lambda core, now: core.task_of(request.task_id, agent))
        store, id_ = SnapshotStore(self._home, store_name(task.user)), task.workdir.snapshot_id
        try:
            snapshot = await asyncio.to_thread(store.listing, id_)
            files = [store.file(entry) for entry in chosen(snapshot, request.entries)]
            content = pieces(files or [store.listing_file(id_)])
            while data := await asyncio.to_thread(next, content, b""):
                yield snapshot_pb2.ContentPiece(data=data)
        except FileNotFoundError:
            message = f"the head does not have all of {task.user}'s snapshot {id_[:12]}"
            raise GangerError(Reason.NOT_FOUND, message) from None
        except OSError as error:
            message = f"the head cannot read the snapshot: {error.strerror}"
            raise GangerError(Reason.STORAGE_FAILED, message) from None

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
