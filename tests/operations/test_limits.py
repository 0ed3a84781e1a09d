import asyncio
import dataclasses
import itertools
from contextlib import AsyncExitStack, aclosing, suppress

import grpc
import pytest

import ganger
from ganger import Reason
from ganger.duplex import exchange
from ganger.transport import bearer, open_channel, translated
from ganger.v1 import nodes_pb2, nodes_pb2_grpc
from ganger.v1.scheduler_pb2 import OwnerUpdate
from ganger_common.access.rate_limits import ARRIVING_REQUESTS, Allowance
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.identity import Identity, Role
from ganger_common.settings import Limits
from ganger_common.shell import mailbox
from tests.operations.head import Head, command, refused

LIMITS = "[limits]\nmessage_mib = 4\nrequests_per_second = 5\nopen_streams = 3\nbuffered_mib = 2\n"


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Head(tmp_path_factory.mktemp("limits"), LIMITS) as head:
        yield head


def impatient(head, user, role="user"):
    return ganger.AsyncClient(dataclasses.replace(head.config_for(user, role), retries=0))


async def test_a_flood_of_calls_is_refused_and_others_are_served(strict):
    async with impatient(strict, "flood") as flood, impatient(strict, "calm") as calm:
        answered = 0
        with refused(Reason.RATE_LIMITED, "limits.requests_per_second"):
            while True:
                await flood.list_nodes()
                answered += 1
        assert answered >= 50
        assert await calm.list_nodes() == []


async def test_a_message_past_the_limit_is_refused(strict):
    async with impatient(strict, "wordy") as client:
        with refused(Reason.TOO_LARGE):
            await client.get_node("x" * 5 * 2**20)


async def test_a_user_has_so_many_streams_over_all_their_tokens(strict):
    async with AsyncExitStack() as stack:

        async def watch():
            connection = (await stack.enter_async_context(impatient(strict, "nosy"))).connection
            request = nodes_pb2.WatchNodesRequest()
            call = connection.nodes.WatchNodes(request, metadata=connection.metadata)
            with translated():
                await call.read()
            return call

        held = [await watch() for _ in range(3)]
        with refused(Reason.RATE_LIMITED, "limits.open_streams"):
            await watch()
        held.pop().cancel()
        while len(held) < 3:
            with suppress(ganger.GangerError):
                held.append(await watch())


async def test_an_update_without_end_is_refused(strict):
    async def parts():
        for _ in itertools.count():
            yield OwnerUpdate(frame={"snapshot": True, "more": True}, removed_demands=["x" * 2**19])

    async with impatient(strict, "endless") as client:
        call = client.connection.scheduler.SyncDemands(metadata=client.connection.metadata)
        with refused(Reason.TOO_LARGE, "limits.buffered_mib"):
            await anext(exchange(call, parts()))


async def test_a_watcher_that_reads_nothing_is_dropped_and_holds_up_nobody(strict, monkeypatch):
    monkeypatch.setattr(mailbox, "MAX_BACKLOG_BYTES", 2**19)
    backlogs, put = [], mailbox.Mailbox.put
    monkeypatch.setattr(
        mailbox.Mailbox, "put", lambda m, *u: (put(m, *u), backlogs.append(m._bytes - m._in_hand))
    )
    config = strict.config_for("slow")
    credentials = grpc.ssl_channel_credentials(config.ca_certificate.encode())
    # Otherwise the client's own gRPC would take in megabytes on its behalf.
    options = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]
    async with (
        impatient(strict, "busy", "admin") as admin,
        grpc.aio.secure_channel(config.nodes, credentials, options) as channel,
        aclosing(admin.watch_nodes()) as prompt,
    ):
        watch = nodes_pb2_grpc.NodesServiceStub(channel).WatchNodes
        slow = watch(nodes_pb2.WatchNodesRequest(), metadata=bearer(config))
        await slow.read()
        await admin.apply_node_sizes([nodes_pb2.NodeResize(node="big", resources={"vcores": 1})])
        await anext(prompt)
        for round_ in range(30):
            labels = {f"label-{number}": f"{round_:500}" for number in range(250)}
            await admin.label_nodes(["big"], labels)
            assert (await anext(prompt)).labels == labels
        assert max(backlogs) < 2**19 + 2**18
        with refused(Reason.TOO_SLOW), translated():
            async with asyncio.timeout(30):
                while await slow.read() is not grpc.aio.EOF:
                    pass
        await admin.remove_nodes(["big"])


def test_many_slow_watchers_share_one_users_backlog():
    shared, update = mailbox.Backlog(), OwnerUpdate(owner="x" * 2**20)
    mailboxes = [mailbox.Mailbox(shared) for _ in range(10)]
    for _, box in itertools.product(range(20), mailboxes):
        box.put(update, update.ByteSize())
        assert shared.size < mailbox.MAX_USER_BACKLOG_BYTES + 11 * 2**20
    assert all(box.error.reason is Reason.TOO_SLOW for box in mailboxes)
    assert shared.size == 0


def test_a_limit_that_would_stop_the_cluster_is_refused(tmp_path):
    command("init", "--dir", tmp_path)
    with (tmp_path / "cluster.toml").open("a") as file:
        file.write("[limits]\nmessage_mib = 1\n")
    with refused(Reason.INVALID_FILE, r"cluster\.toml: limits\.message_mib must be"):
        ClusterDir.load(tmp_path)


async def test_slow_calls_count_as_many_and_requests_under_way_are_bounded():
    allowance = Allowance(Identity("ada", Role.USER), Limits(buffered_mib=1))
    data = nodes_pb2.GetNodeRequest(name="x" * 600_000).SerializeToString()
    with allowance.request(data, nodes_pb2.GetNodeRequest), refused(Reason.RATE_LIMITED, "under"):
        allowance.request(data, nodes_pb2.GetNodeRequest).__enter__()
    allowance.count_call()
    allowance.count_work(60)
    with refused(Reason.RATE_LIMITED, "as much work"):
        allowance.count_call()


async def test_calls_whose_request_never_comes_hold_up_nobody_else(strict):
    config = strict.config_for("mute")
    async with open_channel(config, config.nodes) as channel, impatient(strict, "next") as other:
        get_node = channel.stream_unary("/ganger.v1.NodesService/GetNode")
        calls = [get_node(metadata=bearer(config)) for _ in range(ARRIVING_REQUESTS)]
        assert await other.list_nodes() == []
        for call in calls:
            call.cancel()
        with refused(Reason.INVALID_ARGUMENT, "not a GetNodeRequest"), translated():
            await get_node(iter([b"\xff"]), metadata=bearer(config))
