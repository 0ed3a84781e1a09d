"""What reservations cost, and whom they hold up."""

import pytest

from ganger_scheduler.engine.reservations import holders
from ganger_scheduler.engine.state.jobs import SINGLE_TASK_WAIT_SECONDS, STARVATION_SECONDS
from tests.scheduler.engine.harness import Harness, node, queues


def test_no_forecast_is_made_beyond_the_first_that_keeps_a_job_out(monkeypatch):
    world = Harness(nodes=[node(f"n{number}") for number in range(4)])
    world.submit("old", count=3, gpu=8, gang=True, time_limit=100)
    for count in (4, 3, 2):
        world.submit(f"gang{count}", count=count, gpu=8, gang=True)
    forecast, made_for = holders.forecast, []

    def spy(cluster, gang, unit):
        made_for.append(gang.name)
        return forecast(cluster, gang, unit)

    monkeypatch.setattr(holders, "forecast", spy)
    assert not world.submit("long", time_limit=500).granted
    assert made_for == ["gang4"]
    assert world.submit("short", time_limit=50).granted


@pytest.mark.parametrize(
    ("evicts", "patience"), [(True, SINGLE_TASK_WAIT_SECONDS), (False, STARVATION_SECONDS)]
)
def test_a_task_that_is_passed_over_gets_a_reservation_in_the_end(evicts, patience):
    keys = {"root.b.disable_preemption": True}
    world = Harness(queues({"a": 25, "b": 5, "c": 70}, keys, enabled=evicts), [node("n0")])
    world.submit("old", "c", gpu=5)
    world.submit("half", "a", gpu=4)
    world.advance(patience - 1)
    assert world.submit("in time", "b").granted
    world.advance(1)
    assert not world.submit("too late", "b").granted
