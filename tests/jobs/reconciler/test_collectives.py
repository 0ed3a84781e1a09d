"""Replicas that restart together, whatever the order of their reports."""

from itertools import permutations

import pytest

from tests.jobs.reconciler.manifests import ddp, manifest, replicas
from tests.jobs.reconciler.world import OWNER_STOP, PREEMPTED

RANKS = ["master-0", "worker-0", "worker-1"]
orders = pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)


def in_order(order, *reports):
    for position in order:
        reports[position]()


@orders
def test_the_first_failure_costs_one_retry_and_its_peers_nothing(world, order):
    world.submit(ddp(policy="ExitCode", run_policy={"backoffLimit": 1}))
    world.run()
    grants = [world.task(rank).grant_id for rank in RANKS]
    in_order(
        order,
        lambda: world.exit("worker-1", 137, ago=2),
        lambda: world.exit("master-0", 1, ago=1),
        lambda: world.exit("worker-0", 1),
    )
    assert (world.conditions, world.job.retries) == (["Created", "Restarting"], 1)
    assert "j-worker-1 exited with code 137" in world.job.conditions[-1].message
    world.wait(1)
    assert [world.task(rank).grant_id for rank in RANKS] == grants
    world.run()
    assert world.conditions == ["Created", "Running"]


@orders
def test_a_permanent_failure_is_not_hidden_by_a_peer_that_was_killed_later(world, order):
    world.submit(ddp(policy="ExitCode"))
    world.run()
    in_order(
        order,
        lambda: world.exit("worker-1", 1, ago=2),
        lambda: world.exit("master-0", 134, ago=1),
        lambda: world.exit("worker-0", 134),
    )
    assert (world.state, world.job.conditions[-1].message) == (
        "Failed",
        "j-worker-1 exited with code 1",
    )


@orders
@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
def test_peers_that_die_of_a_lost_node_do_not_count(world, order, policy):
    world.submit(ddp(policy=policy, run_policy={"backoffLimit": 0}))
    world.run()
    in_order(
        order,
        lambda: world.lose("worker-1"),
        lambda: world.exit("master-0", 1, ago=60),
        lambda: world.exit("worker-0", 1, ago=59),
    )
    assert (world.state, world.live) == ("Pending", [])
    world.run()
    assert (world.state, world.job.retries, world.live) == ("Running", 0, RANKS)


@pytest.mark.parametrize("order", list(permutations(range(4))), ids=str)
def test_peers_that_die_of_an_eviction_do_not_count(world, order):
    world.submit(ddp(policy="Never"))
    world.run()
    victim = world.task("worker-1")
    in_order(
        order,
        lambda: world.revoke("worker-1"),
        lambda: world.end(victim, "STOPPED", stop=PREEMPTED, exit_code=0),
        lambda: world.exit("master-0", 1, ago=2),
        lambda: world.exit("worker-0", 1, ago=1),
    )
    world.obey()
    world.run()
    assert (world.state, world.job.retries, world.live) == ("Running", 0, RANKS)
    [event] = [event for event in world.events if event.reason == "Preempted"]
    assert (event.replica, event.message) == ("j-worker-1", "bob's job needs the room")


def test_a_victims_peers_are_signalled_with_it(world):
    world.submit(ddp())
    world.run()
    world.revoke("worker-1")
    assert world.stopping == ["master-0", "worker-0"]


def test_an_evicted_gang_makes_one_event_and_waits_for_room(world):
    world.submit(ddp(policy="Never"))
    world.run()
    world.revoke(*RANKS)
    assert world.stopping == []
    world.obey()
    assert (world.state, world.counts) == ("Pending", {"Master": {}, "Worker": {}})
    assert [(e.reason, e.replica) for e in world.events[-2:]] == [
        ("Preempted", ""),
        ("Restarting", ""),
    ]
    assert list(world.demands) == [world.uid]


@orders
def test_a_peer_that_fails_after_the_master_has_finished_fails_alone(world, order):
    world.submit(ddp(policy="Never"))
    world.run()
    in_order(
        order,
        lambda: world.exit("master-0", 0, ago=2),
        lambda: world.exit("worker-0", 1, ago=1),
        lambda: world.exit("worker-1", 0),
    )
    assert world.conditions == ["Created", "not Running", "Succeeded"]
    assert world.counts == {"Master": {"succeeded": 1}, "Worker": {"succeeded": 1, "failed": 1}}
    world.obey()
    world.assert_nothing_left()


def test_a_master_that_gives_up_with_code_0_does_not_hide_a_failure(world):
    world.submit(ddp(policy="Never"))
    world.run()
    world.exit("worker-0", 1, ago=1)
    world.exit("master-0", 0)
    world.obey()
    assert world.state == "Failed"


def test_nothing_restarts_until_every_member_has_ended(world):
    world.submit(ddp())
    world.run()
    world.exit("worker-0", 1)
    world.end("master-0", "STOPPED", stop=OWNER_STOP)
    world.wait(100)
    assert (world.live, world.job.retries) == (["worker-1"], 0)
    assert world.core.explain(world.entry(), world.now).reason == "STOPPING"
    world.obey()
    assert world.core.explain(world.entry(), world.now).reason == "BACKING_OFF"
    world.wait(1)
    assert (world.live, world.job.retries) == (RANKS, 1)


@pytest.mark.parametrize("finished_first", [False, True])
def test_a_member_that_had_finished_rejoins_its_restarted_collective(world, finished_first):
    world.submit(ddp())
    world.run()
    reports = [lambda: world.exit("worker-0", 0, ago=1), lambda: world.exit("worker-1", 1)]
    in_order([not finished_first, finished_first], *reports)
    world.obey()
    assert world.demands[world.uid].attempt == 1
    world.wait(1)
    world.run()
    assert (world.live, world.job.retries) == (RANKS, 1)


def test_an_evaluator_runs_on_while_the_trainers_restart(world):
    groups = {kind: replicas(policy="OnFailure") for kind in ("Chief", "Worker", "Evaluator")}
    world.submit(manifest("TFJob", **groups))
    world.run()
    world.exit("worker-0", 1)
    assert world.stopping == ["chief-0"]


def test_an_mpi_launcher_waits_for_its_workers_and_alone_gets_a_token(world):
    world.submit(manifest("MPIJob", Launcher=replicas(), Worker=replicas(2)))
    world.grant()
    assert (world.live, world.state) == (["worker-0", "worker-1"], "Pending")
    world.run()
    token = f"token for {world.uid}".encode()
    holders = [task.name for task in world.started if token in [f.content for f in task.files]]
    assert (holders, world.state) == (["j-launcher"], "Running")
