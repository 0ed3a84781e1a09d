"""Whom reservations hold up, and for how long."""

from dataclasses import replace

import pytest

from ganger_scheduler.queues import from_text, list_changes, to_yaml
from tests.scheduler.engine.harness import Harness, node, queues


def tuned(config, settings):
    written = from_text(f"queues: [a]\ntuning: {{{settings}}}", "queues.yaml")
    assert from_text(to_yaml(written), "queues.yaml") == written
    return replace(config, tuning=written.tuning)


@pytest.mark.parametrize(("settings", "held"), [("", True), ("reserved_gangs: 0", False)])
def test_only_work_that_ends_in_time_goes_before_gangs_with_reservations(settings, held):
    world = Harness(tuned(queues(), settings), [node(f"n{number}") for number in range(4)])
    world.submit("old", count=3, gpu=8, gang=True, time_limit=100)
    for count in (4, 3, 2):
        world.submit(f"gang{count}", count=count, gpu=8, gang=True)
    assert bool(world.submit("long", time_limit=500).granted) is not held
    assert world.submit("short", time_limit=50).granted


@pytest.mark.parametrize(
    ("evicts", "settings", "seconds"),
    [
        (True, "", 86400),
        (False, "", 3600),
        (True, "single_task_reclaim_after: 2h", 7200),
        (False, "starvation_after: 10m", 600),
    ],
)
def test_a_task_that_is_passed_over_gets_a_reservation_in_the_end(evicts, settings, seconds):
    keys = {"root.b.disable_preemption": True}
    config = queues({"a": 25, "b": 5, "c": 70}, keys, enabled=evicts)
    world = Harness(tuned(config, settings), [node("n0")])
    world.submit("old", "c", gpu=5)
    world.submit("half", "a", gpu=4)
    world.advance(seconds - 1)
    assert world.submit("in time", "b").granted
    world.advance(1)
    assert not world.submit("too late", "b").granted


def test_a_new_time_to_starvation_counts_for_the_gangs_that_wait_already():
    world = Harness(nodes=[node("n0")])
    world.submit("old", gpu=4)
    assert world.submit("gang", count=2, gpu=4, gang=True).next_time == 3600
    sooner = tuned(queues(), "starvation_after: 10m")
    assert list_changes(queues(), sooner) == ["tuning: starvation_after 1h -> 10m"]
    world.engine.reconfigure(sooner)
    assert world.advance().next_time == 600
