"""A clone decides as its original would, and neither changes the other."""

from random import Random

import pytest

from tests.scheduler.engine.harness import Harness, node
from tests.scheduler.engine.test_state_machine import (
    TREES,
    random_config,
    random_demand,
    random_node,
)


def play(engine, seed, start, held):
    """Random arrivals and ends. `held` are the grants that it starts with."""
    rng, held, decided = Random(seed), list(held), []
    for now in range(start, start + 300, 10):
        engine.put_demand(random_demand(rng, f"j{now}", now))
        if held and rng.random() < 0.6:
            engine.end_grant(held.pop(rng.randrange(len(held))), slot_done=rng.random() < 0.5)
        decided.append(engine.advance(now))
        held += (grant.id for grant in decided[-1].granted)
    return decided


@pytest.mark.parametrize("seed", range(10))
def test_a_clone_decides_as_its_original(seed):
    rng = Random(seed)
    nodes = [random_node(rng, f"n{number}") for number in range(4)]
    cloned, left_alone = (
        Harness(random_config(Random(seed), TREES[seed % len(TREES)]), nodes).engine
        for _ in range(2)
    )
    play(left_alone, seed, 0, [])
    held = [grant.id for each in play(cloned, seed, 0, []) for grant in each.granted]
    clone = cloned.clone()
    expected = play(left_alone, seed + 1, 300, held)
    assert any(decisions.changed for decisions in expected)
    for engine in (clone.thaw(), cloned, clone.thaw()):
        assert play(engine, seed + 1, 300, held) == expected


def test_a_long_chain_of_jobs_does_not_overflow_the_stack():
    world = Harness(nodes=[node(f"n{number}", 2) for number in range(600)])
    for number in range(599):
        world.submit(f"j{number}", count=2, request={"nodes": (f"n{number}", f"n{number + 1}")})
    assert world.engine.clone().thaw().queues() == world.engine.queues()
