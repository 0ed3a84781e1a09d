"""Grants as production sees them: signalled victims, attempts, broken gangs and restarts."""

from collections import Counter
from dataclasses import replace

import pytest

from ganger.errors import GangerError
from ganger_scheduler.engine import Demand, DemandState, GrantState, Request, Slot, StopCause
from tests.scheduler.engine.harness import Harness, node, queues


def contested(**preemption):
    world = Harness(queues(**preemption), [node("n")])
    world.submit("many", "a", 8)
    world.advance(100)
    return world, world.submit("claim", "b", 2, gang=True, user="bob")


def test_a_victim_is_signalled_at_once_and_holds_its_room_until_it_ends():
    world, decisions = contested()
    assert [grant.index for grant in decisions.revoked] == [7, 6]
    stop = decisions.revoked[0].stop
    assert (stop.cause, stop.kill_time, stop.claimant) == (StopCause.PREEMPTED, 115, "claim")
    assert "job claim of bob" in stop.message and "root.a is above its share" in stop.message
    assert world.share("root").killable == {"gpu": 2}
    assert not world.advance(1000).granted

    world.engine.end_grant(decisions.revoked[0].id)
    assert not world.advance().granted
    world.end_revoked()
    assert [grant.demand_id for grant in world.advance().granted] == ["claim", "claim"]
    assert world.share("root").killable_grants == ()


def test_a_signalled_victim_stays_revoked_when_its_claimant_leaves():
    world, _ = contested()
    assert not world.finish("claim").unmarked
    world.rest()
    assert sorted(grant.index for grant in world.running("many")) == list(range(8))


def test_a_lazy_victim_is_marked_first_and_gets_its_grace_afterwards():
    world, decisions = contested(lazy=True)
    assert (len(decisions.marked), decisions.revoked, decisions.next_time) == (2, [], 115)
    assert [grant.stop.kill_time for grant in world.advance(15).revoked] == [130, 130]


def test_a_lazy_victim_is_spared_when_room_comes_from_elsewhere():
    world, _ = contested(lazy=True)
    world.put_node(node("m", 2))
    decisions = world.advance(5)
    assert (len(decisions.unmarked), len(world.running("claim"))) == (2, 2)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("nodes_first", [False, True])
def test_a_restart_keeps_the_victims_and_their_claimant(lazy, nodes_first):
    world, _ = contested(lazy=lazy)
    world.restart(nodes_first)
    assert not world.advance(5).changed
    world.rest()
    assert (len(world.running("claim")), len(world.evicted)) == (2, 2)


def test_a_lost_member_is_replaced_if_there_is_room():
    world = Harness(nodes=[node("n0"), node("n1"), node("n2")])
    first, _ = world.submit("gang", count=2, gpu=8, gang=True).granted
    world.remove_node(first.node)
    decisions = world.advance()
    assert decisions.removed[0].stop.cause is StopCause.NODE_LOST
    assert ([grant.index for grant in decisions.granted], decisions.revoked) == ([0], [])


def test_a_broken_gang_is_placed_whole_only_after_its_old_tasks_have_gone():
    world = Harness(nodes=[node("n0"), node("n1")])
    world.submit("gang", count=2, gpu=8, gang=True)
    world.remove_node("n0")
    assert [grant.stop.cause for grant in world.advance().revoked] == [StopCause.GANG_BROKEN]
    world.put_node(node("m", 16))
    assert not world.advance().granted
    assert world.engine.explain("gang").reason == "STOPPING"
    world.end_revoked()
    assert len(world.advance().granted) == 2


def test_a_new_attempt_keeps_its_place():
    world = Harness(nodes=[node("n")])
    world.submit("first", gpu=8)
    world.advance(1)
    world.submit("second", gpu=8)
    world.put(replace(world.demands["first"].demand, attempt=1, create_time=50))
    assert world.advance().revoked[0].stop.cause is StopCause.OWNER
    world.end_revoked()
    assert [(grant.demand_id, grant.attempt) for grant in world.advance().granted] == [("first", 1)]


def test_a_done_slot_is_not_filled_again_and_leaves_its_gang_whole():
    world = Harness(nodes=[node("n")])
    first, second, _ = world.submit("gang", count=3, gang=True).granted
    demand = world.demands["gang"].demand
    world.engine.end_grant(first.id, slot_done=True)
    world.engine.end_grant(first.id)
    decisions = world.advance()
    assert (decisions.done, decisions.changed) == ([Slot("gang", 0, "r", 0)], [])
    world.put(replace(demand, requests=(replace(demand.requests[0], done=frozenset({1})),)))
    assert [grant.id for grant in world.advance().revoked] == [second.id]
    world.rest()
    assert [grant.index for grant in world.held("gang")] == [2]


def test_a_released_slot_gets_a_new_grant():
    world = Harness(nodes=[node("n")])
    (old,) = world.submit("job").granted
    world.engine.release_grant(old.id)
    world.rest()
    assert [(grant.id, grant.index) for grant in world.held("job")] == [(old.id + 1, 0)]


def test_a_released_slot_keeps_its_room_from_younger_work_but_not_from_a_higher_priority():
    world = Harness(queues({"a": 100}), [node("n", 1)])
    world.submit("old")
    world.submit("young")
    world.engine.release_grant(world.held("old")[0].id)
    world.rest()
    assert world.running("old")
    world.submit("urgent", priority=5)
    world.engine.release_grant(world.held("old")[0].id)
    world.rest()
    assert world.running("urgent")


@pytest.mark.parametrize("preemption", [True, False])
def test_a_restarting_gang_keeps_its_room_while_its_tasks_stop_one_by_one(preemption):
    world = Harness(queues({"a": 100}, enabled=preemption), [node("n", 2)])
    world.submit("gang", count=2, gang=True)
    world.submit("young")
    world.put(replace(world.demands["gang"].demand, attempt=1))
    for grant in world.advance().revoked:
        assert world.engine.explain("gang").reason == "STOPPING"
        world.engine.end_grant(grant.id)
        world.advance(1)
    assert [grant.attempt for grant in world.running("gang")] == [1, 1]
    assert not world.held("young")


def test_a_request_may_be_for_no_tasks():
    world = Harness(nodes=[node("n", 2, {"vcores": 4})])
    requests = (Request("none", 0, {"gpu": 0.5}), Request("one", 1, {"vcores": 1}))
    world.put(Demand("job", requests, 0, queue="a"))
    assert [grant.request_id for grant in world.advance().granted] == ["one"]


def test_ports_limit_a_node_and_are_no_part_of_a_share():
    world = Harness(nodes=[node("n", ports=5)])
    assert len(world.submit("job", count=4, request={"ports": 2}).granted) == 2
    assert world.share("root.a").used == {"gpu": 2}


def test_a_retired_gpu_loses_its_task_and_no_other():
    world = Harness(nodes=[node("n", 4)])
    world.submit("job", count=3)
    world.put_node(replace(world.nodes["n"], gpus=(1, 2, 3), overcommit_time=60))
    (marked,) = world.advance().marked
    assert (marked.gpus, marked.stop.message) == ((0,), "node n lost GPU 0")
    assert world.advance(60).revoked[0].stop.kill_time == 75
    world.rest()
    assert sorted(grant.gpus for grant in world.held("job")) == [(1,), (2,), (3,)]


def test_a_shrink_takes_the_newest_and_no_more_than_needed():
    world = Harness(nodes=[node("n", 0, {"vcores": 8})])
    for name, vcores in [("old", 3), ("large", 4), ("new", 1)]:
        world.submit(name, request={"resources": {"vcores": vcores}})
    world.put_node(node("n", 0, {"vcores": 4}, overcommit_time=0))
    assert [grant.demand_id for grant in world.advance().revoked] == ["large"]


def test_a_drain_marks_whole_gangs_and_undraining_spares_them():
    world = Harness(nodes=[node("n0"), node("n1")])
    world.submit("gang", count=2, gpu=8, gang=True)
    world.put_node(node("n0", schedulable=False, drain_time=600))
    assert len(world.advance().marked) == 2
    world.put_node(node("n0"))
    assert len(world.advance().unmarked) == 2
    assert not world.in_state(GrantState.MARKED)


def test_a_lifetime_ends_a_job():
    world = Harness(queues(keys={"root.a.maximum-application-lifetime": 60}), [node("n")])
    assert world.submit("job").next_time == 60
    decisions = world.advance(60)
    assert decisions.verdicts[0].state is DemandState.EXPIRED
    assert decisions.revoked[0].stop.cause is StopCause.EXPIRED


def test_a_batch_is_checked_together_and_changes_nothing():
    world = Harness(queues(keys={"root.a.maximum-applications": 2}), [node("n")])
    batch = [Demand(f"j{n}", (Request("r", 1, {"gpu": 8 + n}),), 0, queue="a") for n in range(3)]
    coming = Counter()
    fine, huge, extra = (world.engine.check_demand(each, coming) for each in batch)
    assert (fine.state, fine.queue, fine.warnings) == (DemandState.ACCEPTED, "root.a", ())
    assert "1 task of gpu=9, and no node could ever hold one" in huge.warnings[0]
    assert extra.state is DemandState.REJECTED and "limit of 2" in extra.message
    assert not world.advance().granted


@pytest.mark.parametrize(
    ("requests", "minimum"),
    [
        ((), 1),
        ((Request("r", 1, {"gpu": float("nan")}),), 1),
        ((Request("r", 1, {"gpu": -1}),), 1),
        ((Request("r", 2, {}),), 3),
        ((Request("r", 10**9, {}),), 1),
        ((Request("r", 1, {}), Request("r", 1, {})), 1),
    ],
)
def test_a_senseless_demand_is_rejected(requests, minimum):
    verdict = Harness().put(Demand("job", requests, 0, queue="a", minimum=minimum))
    assert verdict.state is DemandState.REJECTED and verdict.message


def test_a_queue_with_work_cannot_be_removed():
    world = Harness(queues(keys={"root.b.state": "STOPPED"}), [node("n")])
    world.submit("job")
    before = world.engine.config
    with pytest.raises(GangerError, match=r"root\.a"):
        world.engine.reconfigure(queues({"b": 100}, {"root.a.state": "STOPPED"}))
    assert world.engine.config is before
    world.engine.reconfigure(queues({"a": 100}))
    assert world.share("root.a").used == {"gpu": 1}
