"""A real scheduler on loopback, with the test playing its peers."""

import asyncio
import socket
from contextlib import AsyncExitStack

import pytest

from ganger.errors import GangerError
from ganger.frames import joined, split
from ganger.transport import bearer, open_channel, translated
from ganger.v1.scheduler_pb2 import CapacityUpdate, ExplainDemandRequest, OwnerUpdate
from ganger.v1.scheduler_pb2_grpc import SchedulerServiceStub
from ganger.v1.stream_pb2 import Frame
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.identity import Role
from ganger_common.settings import SERVICES
from ganger_scheduler.service import running
from tests.scheduler.service.builders import JOBS, NODES, Mirror


class Stream(Mirror):
    def __init__(self, call, kind):
        super().__init__()
        self.call = call
        self._kind = kind
        self._incoming = joined(call)

    async def send(self, **fields):
        with translated():
            for part in split(self._kind(**fields)):
                await self.call.write(part)

    async def until(self, condition):
        """Read updates until the condition holds, and return its value."""
        async with asyncio.timeout(10):
            while not (value := condition()):
                with translated():
                    self.take(await anext(self._incoming))
        return value

    async def error(self):
        with pytest.raises(GangerError) as closed:
            await self.until(lambda: False)
        return closed.value


class Scheduler:
    def __init__(self, directory):
        self.directory = directory
        self._stack = AsyncExitStack()

    async def start(self, **settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        tables = {name: {"address": address} for name in SERVICES}
        tables["scheduler"] |= settings
        self.cluster = ClusterDir.create(self.directory, tables)
        await self._stack.enter_async_context(running(self.cluster))
        channel = open_channel(self.cluster.client_config(""), address)
        self._channel = channel
        self._stub = SchedulerServiceStub(channel)

    async def stop(self):
        await self._stack.aclose()
        await self._channel.close()

    async def restart(self, **settings):
        await self.stop()
        await self.start(**settings)

    def _method(self, name, who):
        token = bearer(self.cluster.client_config(self.cluster.tokens.issue(who, 600)))
        return lambda *request: getattr(self._stub, name)(*request, metadata=token)

    async def call(self, name, request, who):
        with translated():
            return await self._method(name, who)(request)

    async def explain(self, demand_id, who=JOBS, owner=""):
        request = ExplainDemandRequest(owner=owner, demand_id=demand_id)
        return await self.call("ExplainDemand", request, who)

    def dial(self, who, name="SyncDemands"):
        kind = OwnerUpdate if name == "SyncDemands" else CapacityUpdate
        return Stream(self._method(name, who)(), kind)

    async def owner(self, who=JOBS, *demands, frame=None, **fields):
        return await self._opened(self.dial(who), who, frame, demands=demands, **fields)

    async def nodes(self, *nodes, who=NODES, frame=None, **fields):
        stream = self.dial(who, "SyncCapacity")
        return await self._opened(stream, who, frame, nodes=nodes, **fields)

    async def _opened(self, stream, who, frame, **fields):
        database = f"{who.user}-db" if who.role is Role.SERVICE else ""
        await stream.send(frame=frame or Frame(snapshot=True, database_id=database), **fields)
        await stream.until(lambda: stream.updates)
        return stream


@pytest.fixture
async def scheduler(tmp_path):
    scheduler = Scheduler(tmp_path)
    await scheduler.start()
    yield scheduler
    await scheduler.stop()
