"""An elastic job that loses one of its first replicas, while enough others have room."""

from tests.jobs.reconciler.manifests import manifest, replicas


def start(world, least, most):
    elastic = {"elasticPolicy": {"minReplicas": least, "maxReplicas": most}}
    world.submit(manifest("PyTorchJob", spec=elastic, Worker=replicas(most)))
    world.run()


def test_the_others_give_up_their_room_to_the_one_that_keeps_the_rendezvous(world):
    start(world, 1, 2)
    world.revoke("worker-0")
    assert world.stopping == ["worker-1"], "so that both can save"
    world.obey()
    assert not world.grants
    assert [demand.attempt for demand in world.demands.values()] == [1]
    world.grant("worker-0")
    assert (world.live, world.job.retries) == (["worker-0"], 0)
    world.run()
    assert (world.state, world.live) == ("Running", ["worker-0", "worker-1"])


def test_the_same_when_its_node_is_lost(world):
    start(world, 1, 2)
    world.lose("worker-0")
    world.obey()
    world.grant("worker-0")
    assert (world.live, world.job.retries) == (["worker-0"], 0)


def test_any_other_is_made_up_for_by_a_later_replica(world):
    start(world, 2, 3)
    world.revoke("worker-1")
    world.obey()
    assert world.live == ["worker-0", "worker-2"]
    world.exit("worker-2", 1)
    world.wait(5)
    assert world.live == ["worker-0", "worker-2"]
    assert [world.starts(f"worker-{index}") for index in range(3)] == [1, 1, 2]


def test_nothing_starts_below_the_minimum(world):
    start(world, 2, 3)
    world.revoke("worker-1", "worker-2")
    world.obey()
    world.exit("worker-0", 1)
    world.wait(5)
    assert not world.live
