"""Updates of live jobs."""

from ganger.v1 import demand_pb2, jobs_pb2
from ganger_jobs.reconciler import updates
from tests.jobs.reconciler.manifests import single
from tests.jobs.reconciler.world import ALICE


def update(world, **terms):
    registry, request = world.core.registry, jobs_pb2.UpdateJobRequest(**terms)
    [revision] = updates.plan([registry.jobs[world.uid]], request, ALICE, world.now)
    verdict = demand_pb2.Verdict(queue=f"root.{revision.spec.queue}", priority=request.priority)
    updates.apply(registry, revision, verdict, "alice", world.now)
    world.step()


def test_a_new_limit_moves_the_end_of_the_same_run(world):
    world.submit(single(), time_limit_seconds=100)
    world.run()
    world.wait(90)
    update(world, time_limit_seconds=200)
    [demand] = world.demands.values()
    assert (demand.id, demand.time_limit_seconds) == (world.uid, 200)
    assert world.job.limit_time == world.now + 110
    world.wait(109)
    assert (world.state, len(world.started)) == ("Running", 1) and not world.stopping
    world.wait(1)
    assert world.state == "Failed"


def test_a_move_asks_anew_at_the_same_age(world):
    world.submit(single(), queue="a")
    [before] = world.demands.values()
    world.wait(50)
    update(world, queue="b")
    [after] = world.demands.values()
    assert after.id != before.id and (after.queue, after.create_time) == ("b", before.create_time)
    world.run()
    assert world.state == "Running"
