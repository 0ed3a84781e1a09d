"""How long evicted work has to stop."""

import pytest

from tests.scheduler.engine.harness import Harness, node, queues


def grace(harness, name):
    [grant] = harness.held(name)
    return grant.stop and grant.stop.grace


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("asked", "given"), [(0, 15), (5, 15), (300, 300)])
def test_a_victim_gets_the_longer_of_its_own_grace_and_the_clusters(asked, given, lazy):
    harness = Harness(queues(lazy=lazy), [node("n")])
    harness.submit("victim", "a", gpu=8, grace=asked)
    harness.submit("claimant", "b", gpu=4)
    harness.advance(15 if lazy else 0)
    assert grace(harness, "victim") == given


@pytest.mark.parametrize(("deadline", "signalled", "given"), [(3600, 3315, 300), (60, 0, 75)])
def test_a_drain_signals_early_enough_and_cuts_only_what_it_must(deadline, signalled, given):
    harness = Harness(nodes=[node("n")])
    harness.submit("slow", grace=300)
    harness.put_node(node("n", drain_time=deadline, schedulable=False))
    harness.advance()
    if signalled:
        assert (grace(harness, "slow"), harness.next_time) == (None, signalled)
        harness.advance(signalled)
    assert grace(harness, "slow") == given


@pytest.mark.parametrize("change", [{"drain_time": 10}, {"gpu": 0, "overcommit_time": 10}])
def test_a_deadline_binds_work_that_is_stopping_already(change):
    harness = Harness(nodes=[node("n")])
    harness.submit("slow", grace=300)
    harness.remove("slow")
    harness.put_node(node("n", **change))
    harness.advance()
    assert (grace(harness, "slow"), harness.next_time) == (None, 10)
    harness.advance(10)
    assert grace(harness, "slow") == 15
