"""The two streams, through real gRPC and SQLite."""

import pytest

from ganger.errors import GangerError, Reason
from ganger.v1.demand_pb2 import DEMAND_STATE_ACCEPTED, DEMAND_STATE_REJECTED
from ganger.v1.grant_pb2 import STOP_CAUSE_EXPIRED, STOP_CAUSE_NODE_LOST, STOP_CAUSE_OWNER
from ganger.v1.scheduler_pb2 import ListQueuesRequest
from ganger.v1.stream_pb2 import Frame
from tests.scheduler.service.builders import (
    ADMIN,
    ALICE,
    BOB,
    HALVES,
    JOBS,
    demand,
    ends,
    node,
    queue_file,
)


async def test_a_gang_reaches_its_owner_and_nodes_in_one_update(scheduler):
    nodes = await scheduler.nodes(node("n0", gpus=2, epoch=7), node("n1", gpus=2, epoch=7))
    gang = demand("train", 4, resources={"vcores": 1, "gpu": 1}, ports=2, user="dora")
    jobs = await scheduler.owner(JOBS, gang)

    grants = await jobs.until(jobs.active)
    assert grants == await nodes.until(nodes.active)
    assert jobs.updates[0].verdicts[0].state == DEMAND_STATE_ACCEPTED
    assert sorted(grant.index for grant in grants) == [0, 1, 2, 3]
    assert len({(grant.node, *grant.gpus) for grant in grants}) == 4
    assert len({port for grant in grants for port in grant.ports}) == 8
    for grant in grants:
        assert (grant.owner, grant.user, grant.queue) == ("ganger:jobs/", "dora", "root.default")
        assert (grant.address, grant.node_epoch) == ("127.0.0.1", 7)
        assert not grant.HasField("expire_time")


async def test_room_is_free_only_when_nodes_reports_the_end(scheduler):
    nodes = await scheduler.nodes(node(vcores=1))
    jobs = await scheduler.owner(JOBS, demand("first"), demand("second"))
    await jobs.until(lambda: jobs.active("first"))

    await jobs.send(removed_demands=["first"])
    [revoked] = await nodes.until(nodes.revoked)
    assert revoked.stop.cause == STOP_CAUSE_OWNER
    assert (await scheduler.explain("second")).reason

    await nodes.send(ended_grants=ends([revoked]))
    [grant] = await jobs.until(lambda: jobs.active("second"))
    assert list(jobs.grants) == [grant.id] and grant.id > revoked.id


async def test_a_client_is_who_its_token_says_and_sees_only_its_own(scheduler):
    await scheduler.nodes(node())
    alice = await scheduler.owner(ALICE, demand("same", user="root", create_time=1), owner="x")
    [hers] = await alice.until(alice.active)
    bob = await scheduler.owner(BOB, demand("same"), owner="x", released_grants=[hers.id])
    [his] = await bob.until(bob.active)
    assert (hers.owner, hers.user, his.owner, his.user) == ("alice/x", "alice", "bob/x", "bob")

    await bob.send(removed_demands=["same"])
    await bob.until(bob.revoked)
    again = await scheduler.owner(ALICE, demand("same"), owner="x")
    assert again.active() == [hers]
    with pytest.raises(GangerError) as refused:
        await scheduler.explain("same", BOB, "x")
    assert refused.value.reason == Reason.NOT_FOUND


async def test_a_new_stream_fences_the_old_and_what_it_leaves_out_is_gone(scheduler):
    old_nodes = await scheduler.nodes(node("n0"))
    old = await scheduler.owner(JOBS, demand("kept"), demand("dropped"))
    await old.until(lambda: len(old.active()) == 2)

    new = await scheduler.owner(JOBS, demand("kept"))
    assert (await old.error()).reason == Reason.FENCED
    assert new.active() == old.active("kept") and len(new.revoked("dropped")) == 1
    assert new.updates[0].last_grant_id == 2

    await scheduler.nodes(node("n1"))
    assert (await old_nodes.error()).reason == Reason.FENCED
    await new.until(lambda: [grant.node for grant in new.grants.values()] == ["n1"])
    assert new.last_words[old.active("kept")[0].id].stop.cause == STOP_CAUSE_NODE_LOST


async def test_a_service_with_another_database_is_refused_and_undoes_nothing(scheduler):
    await scheduler.nodes(node())
    jobs = await scheduler.owner(JOBS, demand())
    grants = await jobs.until(jobs.active)
    await scheduler.restart()

    for dial in (scheduler.owner, scheduler.nodes):
        with pytest.raises(GangerError) as refused:
            await dial(frame=Frame(snapshot=True, database_id="empty"))
        assert refused.value.reason == Reason.WRONG_DATABASE
    with pytest.raises(GangerError, match="another-scheduler"):
        frame = Frame(snapshot=True, database_id="jobs-db", peer_database_id="another-scheduler")
        await scheduler.owner(frame=frame)
    assert (await scheduler.owner(JOBS, demand())).active() == grants

    for database in ("laptop", "desktop"):
        await scheduler.owner(ALICE, frame=Frame(snapshot=True, database_id=database))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"frame": Frame(snapshot=False)}, Reason.INVALID_ARGUMENT),
        ({"owner": "o" * 300}, Reason.TOO_LARGE),
    ],
)
async def test_a_bad_opening_is_refused(scheduler, fields, reason):
    with pytest.raises(GangerError) as refused:
        await scheduler.owner(ALICE, demand(), **fields)
    assert refused.value.reason == reason


@pytest.mark.parametrize("name", ["", "n" * 257])
async def test_a_demand_with_a_bad_id_fails_alone(scheduler, name):
    alice = await scheduler.owner(ALICE)
    await alice.send(demands=[demand(name), demand("fine")])
    await alice.until(lambda: "fine" in alice.verdicts)
    assert "id has 1 to 256" in alice.verdicts[name].message and alice.verdicts["fine"].queue


@pytest.mark.parametrize("who", [ALICE, ADMIN, JOBS])
async def test_only_the_nodes_service_reports_capacity(scheduler, who):
    stream = scheduler.dial(who, "SyncCapacity")
    with pytest.raises(GangerError) as refused:
        # A person is refused as the stream opens, and a write that met that would hide the status.
        if who is JOBS:
            await stream.send(frame=Frame(snapshot=True), nodes=[node()])
        await stream.until(lambda: stream.updates)
    assert refused.value.reason == Reason.FORBIDDEN


async def test_a_senseless_demand_is_rejected_and_the_stream_goes_on(scheduler):
    await scheduler.nodes(node(gpus=2))
    alice = await scheduler.owner(ALICE, demand("bad", resources={"gpu": 1.5}), demand("good"))
    assert alice.verdicts["bad"].state == DEMAND_STATE_REJECTED
    assert [grant.demand_id for grant in await alice.until(alice.active)] == ["good"]


async def test_a_snapshot_of_many_parts_comes_whole(scheduler):
    await scheduler.nodes(node(vcores=3000))
    big = demand("d" * 250, 3000, user="u" * 200)
    jobs = await scheduler.owner(JOBS, big)
    assert len(await jobs.until(jobs.active)) == 3000
    again = await scheduler.owner(JOBS, big)
    assert again.updates[0].ByteSize() > 2**20 and again.grants == jobs.grants


async def test_a_restart_keeps_grants_done_slots_verdicts_and_ids(scheduler):
    nodes = await scheduler.nodes(node())
    asked = [demand("d", 3, ports=1), demand("refused", queue="late")]
    jobs = await scheduler.owner(JOBS, *asked)
    *running, finished = await jobs.until(jobs.active)
    await nodes.send(ended_grants=ends([finished], slot_done=True))
    await jobs.until(lambda: finished.id in jobs.last_words)
    await scheduler.call("ApplyQueueConfig", queue_file("queues: {default: 50%, late: 50%}"), ADMIN)

    await scheduler.restart()
    nodes, jobs = await scheduler.nodes(node()), await scheduler.owner(JOBS, *asked)
    assert jobs.active() == nodes.active() == running
    assert jobs.verdicts["refused"].state == DEMAND_STATE_REJECTED
    await jobs.send(demands=[demand("next", ports=1)])
    [grant] = await jobs.until(lambda: jobs.active("next"))
    assert grant.id == finished.id + 1 and jobs.active("d") == running


async def test_marks_and_deadlines_survive_a_restart(scheduler):
    config = queue_file(HALVES + "preemption: {lazy: true, grace: 1h}")
    await scheduler.call("ApplyQueueConfig", config, ADMIN)
    await scheduler.nodes(node())
    hog, claim = demand("hog", 4, minimum=1, queue="a"), demand("claim", 2, queue="b")
    alice = await scheduler.owner(ALICE, hog)
    await alice.until(lambda: len(alice.active()) == 4)
    await scheduler.owner(JOBS, claim)
    marked = await alice.until(alice.marked)
    assert len(marked) == 2 and all(grant.stop.kill_time and grant.expire_time for grant in marked)

    await scheduler.restart()
    await scheduler.nodes(node())
    await scheduler.owner(JOBS, claim)
    await scheduler.owner(ALICE, hog)
    listed = await scheduler.call("ListQueues", ListQueuesRequest(), ALICE)
    ledger = {queue.path: queue.shares[0] for queue in listed.queues}
    for path in ("root", "root.a"):
        assert sorted(ledger[path].killable_grants) == sorted(grant.id for grant in marked)
        assert ledger[path].killable["vcores"] == 2
    assert not ledger["root.b"].killable_grants
    assert (await scheduler.owner(ALICE, hog)).grants == alice.grants


async def test_an_unused_grant_expires_and_a_used_one_does_not(scheduler):
    await scheduler.restart(unused_grant_seconds=0.3, redial_seconds=0)
    nodes = await scheduler.nodes(node())
    alice = await scheduler.owner(ALICE, demand("used"), demand("idle"))
    [used] = await nodes.until(lambda: nodes.active("used"))
    await nodes.send(used_grants=[used.id])

    [expired] = await alice.until(alice.revoked)
    assert (expired.demand_id, expired.stop.cause) == ("idle", STOP_CAUSE_EXPIRED)
    assert not alice.active("used")[0].HasField("expire_time")


async def test_the_demands_of_a_client_that_stays_away_lapse(scheduler):
    await scheduler.restart(absent_owner_seconds=0.05, redial_seconds=0)
    nodes = await scheduler.nodes(node())
    jobs = await scheduler.owner(JOBS, demand("service"))
    alice = await scheduler.owner(ALICE, demand("client"))
    await alice.until(alice.active)
    jobs.call.cancel()
    alice.call.cancel()

    [lapsed] = await nodes.until(nodes.revoked)
    assert (lapsed.demand_id, lapsed.stop.cause) == ("client", STOP_CAUSE_EXPIRED)
    assert nodes.active("service")
