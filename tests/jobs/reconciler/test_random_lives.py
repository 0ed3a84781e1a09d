"""Whatever befalls a job, it ends once it is left alone, and restarts change nothing."""

import random

import pytest

from tests.jobs.reconciler.manifests import ddp, manifest, replicas, with_servers
from tests.jobs.reconciler.world import World

ELASTIC = {"elasticPolicy": {"minReplicas": 2, "maxReplicas": 3}}
SHAPES = [
    lambda policy: ddp(policy=policy),
    with_servers,
    lambda policy: with_servers(policy, spec={"enableDynamicWorker": True}),
    lambda policy: manifest("PyTorchJob", spec=ELASTIC, Worker=replicas(3, policy=policy)),
    lambda policy: manifest("MPIJob", Launcher=replicas(policy=policy), Worker=replicas(2)),
    lambda policy: manifest(
        "TFJob", **{kind: replicas(policy=policy) for kind in ("Chief", "Worker", "Evaluator")}
    ),
]


def live_through(world, seed, **options):
    """Return all that people could see along the way."""
    chance = random.Random(seed)
    world.submit(
        chance.choice(SHAPES)(chance.choice(["OnFailure", "ExitCode", "Never"])), **options
    )
    seen, failures = [], 0
    for _ in range(30):
        if world.job.HasField("completion_time"):
            break
        steps = [world.run, world.run, world.grant, world.obey, world.resume, world.resume]
        steps += [world.suspend, lambda: world.wait(2)]
        if world.live and chance.random() < 0.4:
            replica, first = chance.choice(world.live), chance.random() < 0.5
            match chance.choice(["exit", "fail", "fail", "lose", "evict"]):
                case "exit":
                    world.exit(replica, 0, grant_first=first)
                case "fail":
                    failures += 1
                    world.exit(replica, 137)
                case "lose":
                    world.lose(replica, grant_first=first)
                case "evict":
                    world.revoke(replica.replace("launcher", "launcher-0"))
        else:
            chance.choice(steps)()
        world.wait(0.01)
        assert world.job.retries <= failures
        seen.append((world.state, world.conditions, world.counts, world.job.retries, world.live))
    return seen


def leave_alone(world):
    for _ in range(20):
        if world.state == "Suspended":
            world.resume()
        world.obey()
        world.wait(300)
        world.run()
        if world.live and not world.stopping:
            world.exit(world.live[0], 0)
        if world.job.HasField("completion_time") and world.job.settled:
            return


@pytest.mark.parametrize("seed", range(40))
def test_a_job_ends_and_leaves_nothing_with_or_without_restarts(seed):
    steady, restarted = World(), World(restarts=True)
    assert live_through(steady, seed) == live_through(restarted, seed)
    for world in (steady, restarted):
        leave_alone(world)
        assert world.state in ("Succeeded", "Failed")
        world.assert_nothing_left()
