"""The unary calls, through real gRPC and SQLite."""

import pytest

from ganger.errors import GangerError, Reason
from ganger.v1.demand_pb2 import (
    DEMAND_STATE_ACCEPTED,
    DEMAND_STATE_FORBIDDEN,
    DEMAND_STATE_REJECTED,
)
from ganger.v1.scheduler_pb2 import (
    CheckDemandsRequest,
    GetQueueConfigRequest,
    ListAdministeredQueuesRequest,
    ListQueuesRequest,
)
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

GUARDED = """
# Only the vision team may use a.
queues:
  a: {capacity: 50%, submit: {groups: [vision]}, admins: {groups: [vision]}}
  b: {capacity: 50%, max_jobs: 1}
"""


async def apply(scheduler, text, who=ADMIN, **fields):
    return await scheduler.call("ApplyQueueConfig", queue_file(text, **fields), who)


async def listed(scheduler):
    page = await scheduler.call("ListQueues", ListQueuesRequest(), BOB)
    return {queue.path: queue for queue in page.queues}


async def test_an_applied_file_is_in_force_and_outlives_a_restart(scheduler):
    built_in = await scheduler.call("GetQueueConfig", GetQueueConfigRequest(), BOB)
    assert "default" in built_in.text
    answer = await apply(scheduler, GUARDED + "  c: {capacity: 0%, default_partition: '*'}")
    assert any("root.a" in change for change in answer.changes)
    assert any("means unlabelled nodes" in warning for warning in answer.warnings)

    await scheduler.restart()
    assert list(await listed(scheduler)) == ["root", "root.a", "root.b", "root.c"]
    stored = await scheduler.call("GetQueueConfig", GetQueueConfigRequest(), BOB)
    assert stored.text.startswith(GUARDED)


async def test_a_rehearsal_a_bad_file_and_a_user_change_nothing(scheduler):
    assert (await apply(scheduler, HALVES, validate_only=True)).changes
    for text, who, reason in [
        ("queues: {a: 80%, b: 80%}", ADMIN, Reason.INVALID_QUEUES),
        ("queues: [", ADMIN, Reason.INVALID_FILE),
        (HALVES, ALICE, Reason.FORBIDDEN),
    ]:
        with pytest.raises(GangerError) as refused:
            await apply(scheduler, text, who)
        assert refused.value.reason == reason
    assert list(await listed(scheduler)) == ["root", "root.default"]


async def test_a_repeated_request_id_gets_its_first_answer_and_changes_nothing(scheduler):
    first = await apply(scheduler, HALVES, request_id="once")
    await apply(scheduler, "queues: {a: 25%, b: 25%, c: 50%}")
    await scheduler.restart()
    assert await apply(scheduler, HALVES, request_id="once") == first
    assert "root.c" in await listed(scheduler)


async def test_a_queue_cannot_be_removed_until_its_last_grant_has_ended(scheduler):
    nodes = await scheduler.nodes(node())
    jobs = await scheduler.owner(JOBS, demand())
    await jobs.until(jobs.active)
    with pytest.raises(GangerError, match=r"root\.default"):
        await apply(scheduler, HALVES)
    await jobs.send(removed_demands=["d"])
    revoked = await jobs.until(jobs.revoked)
    with pytest.raises(GangerError, match=r"root\.default"):
        await apply(scheduler, HALVES, validate_only=True)

    await nodes.send(ended_grants=ends(revoked))
    await jobs.until(lambda: not jobs.grants)
    await apply(scheduler, HALVES)


async def test_a_queue_that_a_later_file_left_stopped_is_stopped_after_a_restart(scheduler):
    await apply(scheduler, "queues: {a: {capacity: 50%, state: stopped}, b: 50%}")
    await apply(scheduler, HALVES)
    await scheduler.restart()
    assert (await listed(scheduler))["root.a"].stopped
    await apply(scheduler, "queues: {a: 40%, b: 60%}")
    assert (await listed(scheduler))["root.a"].stopped


async def test_a_client_cannot_make_the_scheduler_read_its_environment(scheduler, monkeypatch):
    monkeypatch.setenv("QUEUE_NAME", "hidden")
    keys = {"root.queues": "${env.QUEUE_NAME}", "root.hidden.capacity": 100}
    properties = "".join(
        f"<property><name>yarn.scheduler.capacity.{key}</name><value>{value}</value></property>"
        for key, value in keys.items()
    )
    with pytest.raises(GangerError):
        await apply(scheduler, f"<configuration>{properties}</configuration>", file_name="q.xml")


async def test_demands_are_checked_together_as_the_caller_and_not_kept(scheduler):
    await apply(scheduler, GUARDED)
    asked = [demand("1", queue="a"), demand("2", 0), demand("3", queue="b"), demand("4", queue="b")]
    request = CheckDemandsRequest(demands=asked)
    for who, first in [(ALICE, DEMAND_STATE_ACCEPTED), (BOB, DEMAND_STATE_FORBIDDEN)]:
        verdicts = (await scheduler.call("CheckDemands", request, who)).verdicts
        assert [(each.demand_id, each.state) for each in verdicts] == [
            ("1", first),
            ("2", DEMAND_STATE_REJECTED),
            ("3", DEMAND_STATE_ACCEPTED),
            ("4", DEMAND_STATE_REJECTED),
        ]


async def test_queues_come_in_pages_with_their_use_even_before_nodes_is_back(scheduler):
    await apply(scheduler, HALVES)
    await scheduler.nodes(node(vcores=8))
    jobs = await scheduler.owner(JOBS, demand("d", 3, queue="b"))
    await jobs.until(jobs.active)
    await scheduler.restart()

    first = await scheduler.call("ListQueues", ListQueuesRequest(page_size=2), BOB)
    rest = ListQueuesRequest(page_size=2, page_token=first.next_page_token)
    last = await scheduler.call("ListQueues", rest, BOB)
    assert [queue.path for queue in first.queues] == ["root", "root.a"]
    [queue] = last.queues
    assert (queue.path, queue.running_demands, last.next_page_token) == ("root.b", 1, "")
    assert (queue.shares[0].guarantee["vcores"], queue.shares[0].used["vcores"]) == (4, 3)
    with pytest.raises(GangerError, match="page token"):
        await scheduler.call("ListQueues", ListQueuesRequest(page_token="root.gone"), BOB)


async def test_only_a_service_asks_which_queues_somebody_else_administers(scheduler):
    await apply(scheduler, GUARDED)

    async def administered(who, **about):
        request = ListAdministeredQueuesRequest(**about)
        return (await scheduler.call("ListAdministeredQueues", request, who)).queues

    assert await administered(ALICE) == ["root.a"]
    assert await administered(BOB, user="bob", groups=["vision"]) == []
    assert await administered(JOBS, user="dora", groups=["vision"]) == ["root.a"]
    with pytest.raises(GangerError) as refused:
        await administered(BOB, user="alice")
    assert refused.value.reason == Reason.FORBIDDEN
