"""Arrays' lives, each told steadily, with restarts, and with repeated news."""

from collections import Counter

import pytest

from ganger.errors import GangerError
from ganger.v1 import demand_pb2, jobs_pb2, scheduler_pb2
from ganger.v1.array_pb2 import ArrayOptions
from ganger_jobs.reconciler.arrays import QUEUED_AT_FIRST, QUEUED_IN_THE_END
from ganger_jobs.reconciler.storage import tables
from tests.jobs.reconciler.manifests import single


def submit(world, indices, **options):
    world.submit(single("Never", **options), array=ArrayOptions(indices=indices))
    world.wait(0)


def entry(world, name):
    return world.core.registry.find(jobs_pb2.JobRef(name=name), world.found())


def act(world, verb, name):
    getattr(world.core, verb)(entry(world, name), "alice", world.now)
    world.step()


def counts(world):
    array = world.job.array
    return array.waiting, array.running, array.succeeded, array.failed, array.cancelled


def asked(world):
    return sorted(int(demand.name.removeprefix("j-")) for demand in world.demands.values())


def answer(world, index, **fields):
    [demand_id] = [key for key, each in world.demands.items() if each.name == f"j-{index}"]
    world.verdicts[demand_id] = verdict = demand_pb2.Verdict(demand_id=demand_id, **fields)
    world.tell("scheduler", scheduler_pb2.GrantUpdate(verdicts=[verdict]))


def test_each_member_runs_once_and_in_its_turn(world):
    submit(world, "0-10:2%2")
    for index in range(0, 11, 2):
        world.run()
        assert len(world.live) == min(2, 6 - index // 2) and world.state == "Running"
        world.exit(f"{index}-worker-0", int(index == 4))
        world.obey()
    assert (world.state, counts(world)) == ("Failed", (0, 0, 5, 1, 0))
    assert [task.name for task in world.started] == [f"j-{n}-worker-0" for n in range(0, 11, 2)]
    assert [each.replica for each in world.events if each.reason == "MemberFailed"] == ["j-4"]
    world.assert_nothing_left()
    assert not world.disk[tables.ARRAY_MARKS]


def test_a_large_array_stores_one_spec_and_a_few_members(world):
    submit(world, "0-999999")
    assert asked(world) == list(range(QUEUED_AT_FIRST))
    assert len(world.disk[tables.SPECS]) == 1 + QUEUED_AT_FIRST
    assert len(world.disk[tables.MANIFESTS]) == len(world.disk[tables.ARRAY_MARKS]) == 1
    assert counts(world) == (10**6, 0, 0, 0, 0)


@pytest.mark.parametrize("world", ["steady"], indirect=True)
def test_members_that_wait_are_bounded_and_have_the_arrays_place(world):
    submit(world, "0-9999")
    world.wait(3600)
    assert asked(world) == list(range(QUEUED_IN_THE_END)) and world.deadline is None
    assert {demand.place_time for demand in world.demands.values()} == {1000}
    assert max(demand.create_time for demand in world.demands.values()) > 1000
    for placed in (1, 2):
        world.grant()
        world.wait(0)
        assert len(world.demands) == 2 * placed * QUEUED_IN_THE_END


def test_a_member_that_is_stopping_keeps_its_turn(world):
    submit(world, "0-2%1")
    world.run()
    act(world, "cancel", "j-0")
    assert asked(world) == []
    world.obey()
    assert asked(world) == [1]


def test_members_are_changed_before_their_turn_and_then_keep_to_the_throttle(world):
    submit(world, "0-3%1")
    uid = entry(world, "j-3").job.uid
    act(world, "cancel", "j-1")
    act(world, "suspend", "j-3")
    act(world, "resume", "j-3")
    assert entry(world, "j-3").job.uid == uid
    for index in (0, 2, 3):
        assert asked(world) == [index]
        world.run()
        world.exit(f"{index}-worker-0", 0)
    assert (world.state, counts(world)) == ("Failed", (0, 0, 3, 0, 1))
    world.assert_nothing_left()


def test_suspending_an_array_stops_its_members_and_makes_no_more(world):
    submit(world, "0-5%2", run_policy={"suspend": True})
    assert asked(world) == []
    world.resume()
    world.run()
    world.suspend()
    world.obey()
    assert (asked(world), world.job.settled, counts(world)) == ([], True, (6, 0, 0, 0, 0))
    assert world.core.explain(entry(world, "j-5"), world.now).reason == "SUSPENDED"
    world.resume()
    assert asked(world) == [0, 1]


@pytest.mark.parametrize("state", ["DEMAND_STATE_REJECTED", "DEMAND_STATE_EXPIRED"])
def test_a_member_that_its_queue_turns_away_waits_and_does_not_fail(world, state):
    submit(world, "0-1")
    answer(world, 0, state=demand_pb2.DEMAND_STATE_ACCEPTED, queue="root.a")
    answer(world, 1, state=state, message="the queue has no place for it")
    assert counts(world) == (2, 0, 0, 0, 0) and len(world.demands.keys() & world.verdicts) == 1
    world.wait(60)
    world.run()
    world.exit("0-worker-0", 0)
    world.run()
    world.exit("1-worker-0", 0)
    assert world.state == "Succeeded"


def test_a_member_past_the_throttle_is_told_so(world):
    submit(world, "0-5%2")
    world.run()
    why = world.core.explain(entry(world, "j-5"), world.now)
    assert (why.reason, why.message) == ("THROTTLED", "the array j runs at most 2 at once")


def test_an_array_that_no_queue_ever_took_fails(world):
    submit(world, "0-99")
    answer(world, 0, state=demand_pb2.DEMAND_STATE_REJECTED, message="there is no such queue")
    assert world.job.conditions[-1].message == "there is no such queue"
    world.assert_nothing_left()


def test_counts_outlast_members_and_an_expired_one_is_not_made_again(world):
    submit(world, "0-1%1")
    world.run()
    world.exit("0-worker-0", 0)
    world.core.delete(entry(world, "j-0"))
    world.step()
    with pytest.raises(GangerError, match="no job named"):
        entry(world, "j-0")
    world.run()
    world.exit("1-worker-0", 0)
    assert (world.state, counts(world)) == ("Succeeded", (0, 0, 2, 0, 0))
    assert set(Counter(task.name for task in world.started).values()) == {1}


def test_an_array_that_replaces_another_waits_for_its_processes(world):
    submit(world, "0-1")
    world.run()
    world.submit(single("Never"), array=ArrayOptions(indices="1-2"), replace=True)
    assert asked(world) == []
    world.obey()
    assert asked(world) == [1, 2]


def test_a_member_whose_rows_cannot_be_read_fails_alone(world):
    submit(world, "0-1")
    number = entry(world, "j-0").number
    world.disk[tables.SPECS][number] = (number, "[]", b"nonsense")
    world.restart()
    world.run()
    world.exit("1-worker-0", 0)
    assert (world.state, counts(world)) == ("Failed", (0, 0, 1, 1, 0))
