import asyncio
import socket
from contextlib import asynccontextmanager

import grpc
import pytest

from ganger import GangerError, Reason
from ganger.transport import status_of
from ganger.v1.agent_pb2 import AgentUpdate
from ganger_common.core.interface import Link
from ganger_common.rpc import streams
from ganger_common.shell.shell import running_shell
from ganger_common.storage.store import open_store
from tests.common.test_shell import Things
from tests.common.test_store import SCHEMA


class Talker(Things):
    """Is still writing when its refusal comes."""

    def received(self, link, update, now):
        raise GangerError(Reason.WRONG_STATE, "heard")

    def dialled(self, link, now):
        for _ in range(200):
            self.out.send(link, AgentUpdate(agent="x" * 1000))


class Complaints:
    def __init__(self):
        self.causes = asyncio.Queue()

    def warning(self, event, *, cause, **_):
        self.causes.put_nowait(cause)


@pytest.fixture
async def shell(tmp_path):
    async with (
        open_store(tmp_path / "test.db", SCHEMA) as store,
        running_shell(store, Talker) as shell,
    ):
        yield shell


@pytest.fixture
def dial(shell, monkeypatch):
    """Runs `keep_dialling` against a port, and gives the causes that it logs."""
    monkeypatch.setattr(streams, "log", complaints := Complaints())
    monkeypatch.setattr(streams, "MAX_REDIAL_SECONDS", 0.001)
    monkeypatch.setattr(streams, "COMPLAIN_SECONDS", 0.2)

    async def causes(port, count):
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
            method = channel.stream_stream("/Peer/Sync", AgentUpdate.SerializeToString)
            async with streams.background_tasks(streams.keep_dialling(shell, "peer", method)):
                return [await complaints.causes.get() for _ in range(count)]

    return causes


@asynccontextmanager
async def peer(method):
    """Serves the method, and gives the port."""
    methods = {"Sync": grpc.stream_stream_rpc_method_handler(method, AgentUpdate.FromString)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Peer", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        yield port
    finally:
        await server.stop(None)


@pytest.mark.parametrize("greets", [True, False])
async def test_a_refusal_is_logged_as_the_peer_worded_it(dial, greets, monkeypatch):
    monkeypatch.setattr(streams, "GREETING_SECONDS", 3600 if greets else 0.001)
    numbers = iter(range(10**6))

    async def refuse(requests, context):
        if greets:
            await context.send_initial_metadata(())
        await anext(aiter(requests))
        refusal = GangerError(Reason.WRONG_DATABASE, f"refusal {next(numbers)}")
        await context.abort_with_status(status_of(refusal))

    async with peer(refuse) as port:
        assert await dial(port, 30) == [f"refusal {number}" for number in range(30)]


async def test_no_snapshot_is_sent_until_the_peer_has_opened_the_stream(dial, shell, monkeypatch):
    monkeypatch.setattr(streams, "GREETING_SECONDS", 3600)
    early = []

    async def open_late(requests, context):
        first = asyncio.ensure_future(context.read())
        early.extend((await asyncio.wait([first], timeout=0.2))[0])

        async def incoming():
            yield await first

        try:
            await anext(streams.answer_link(shell, Link("peer"), incoming(), context))
        except GangerError as error:
            await context.abort_with_status(status_of(error))

    async with peer(open_late) as port:
        assert await dial(port, 1) == ["heard"]
    assert not early


async def test_a_peer_that_cannot_be_reached_is_logged_with_the_cause(dial):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        [cause] = await dial(closed.getsockname()[1], 1)
    assert "Connection refused" in cause
