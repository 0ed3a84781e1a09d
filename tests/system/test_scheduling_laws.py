"""A longer run of the engine's state machine."""

from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from ganger_scheduler.engine.state import jobs
from tests.scheduler.engine import test_state_machine as short_run


def test_the_laws_hold_without_the_guard_against_circles(monkeypatch):
    monkeypatch.setattr(jobs, "MAX_EVICTIONS", 10**6)
    longer = settings(short_run.TestScheduling.settings, max_examples=200)
    run_state_machine_as_test(short_run.Scheduling, settings=longer)
