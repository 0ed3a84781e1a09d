"""A restart remembers since when a gang waits, and so which loans are its to call in."""

import pytest

from ganger.v1.scheduler_pb2 import NodeCapacity
from tests.scheduler.planning.world import World
from tests.scheduler.service.builders import node


@pytest.mark.parametrize("lent_while_it_waited", [False, True])
def test_a_restart_evicts_for_a_gang_only_what_would_have_gone_anyway(lent_while_it_waited):
    def evicted(restart):
        world = World("queues: [a]\npreemption: {grace: 1s}", *(node(n, gpus=4) for n in "xyz"))
        steps = [
            lambda: world.submit("gang", "a", count=2, gpu=4),
            lambda: world.submit("other", "a", count=2, gpu=4),
            lambda: world.submit("loan", "a"),
            lambda: world.delete("other"),
        ]
        for step in steps:
            step()
            world.wait(10)
        lost = next(g.node for g in world.nodes.grants.values() if g.demand_id == "gang")
        del world.inventory[lost]
        world.nodes.send(nodes=[NodeCapacity(name=lost, gone=True)])
        world.wait(100)
        if lent_while_it_waited:
            world.submit("late", "a", gpu=4)
            world.wait(10)
        if restart:
            world.restart()
        world.wait(10)
        if lent_while_it_waited:
            world.delete("loan")
        world.wait(100)
        return {name for name, what, _ in world.events if what == "eviction"} - {"gang"}

    assert evicted(restart=True) == evicted(restart=False)
    assert evicted(restart=True) == ({"late"} if lent_while_it_waited else set())


@pytest.mark.parametrize("restart", [False, True])
def test_a_gang_that_has_starved_is_the_last_victim(restart):
    machines = (node(name, gpus=1, address=name) for name in "wxyz")
    world = World("queues: {a: 50%, b: 50%}", *machines)
    world.submit("early", "a", count=2)
    world.submit("blocker", "a", count=2, seconds=4000)
    world.submit("starved", "a", count=2)
    world.wait(4010)
    if restart:
        world.restart()
    world.submit("owner", "b", count=2)
    assert {name for name, what, _ in world.events if what == "eviction"} == {"early"}
