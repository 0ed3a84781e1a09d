"""New terms for accepted work."""

from dataclasses import replace

from ganger_scheduler.engine import DemandState
from tests.scheduler.engine.harness import Harness, node, queues


def changed(harness, name, **terms):
    return replace(harness.demands[name].demand, **terms)


def allowed(harness, name, **terms):
    verdict = harness.engine.check_change(
        changed(harness, name, **terms), moves=False, may_delay=False
    )
    return verdict.state is DemandState.ACCEPTED


def test_only_room_that_a_gang_needs_bounds_an_extension():
    harness = Harness(queues({"a": 100}), [node("n"), node("m"), node("small", 1)])
    harness.submit("first", gpu=8, time_limit=1000)
    harness.advance(1)
    harness.submit("gang", count=2, gpu=8, gang=True)
    harness.advance(1)
    harness.submit("filler", gpu=8, time_limit=100)
    harness.submit("aside", gpu=1, time_limit=100)
    for _ in range(2):
        assert harness.running("filler") and harness.running("aside")
        assert allowed(harness, "filler", time_limit=998)
        assert not allowed(harness, "filler", time_limit=999)
        assert allowed(harness, "aside", time_limit=9999)
        assert allowed(harness, "first", time_limit=9999)
        harness.restart()
        harness.advance()


def test_a_priority_that_is_refused_ends_nothing():
    rules = {"root.a.acl_application_max_priority": "[user=ann max_priority=2]"}
    harness = Harness(queues(keys=rules), [node("n")])
    harness.submit("job", priority=1)
    assert not allowed(harness, "job", priority=5)
    verdict = harness.put(changed(harness, "job", priority=5))
    harness.advance()
    assert verdict.priority == 1 and "stays 1" in verdict.warnings[0]
    assert harness.running("job")


def test_a_time_limit_lifts_the_default_lifetime_up_to_the_maximum():
    lifetimes = {
        "root.a.default-application-lifetime": 10,
        "root.a.maximum-application-lifetime": 100,
    }
    harness = Harness(queues(keys=lifetimes), [node("n")])
    harness.submit("job")
    assert not allowed(harness, "job", time_limit=101)
    harness.put(changed(harness, "job", time_limit=90))
    harness.advance(50)
    harness.restart()
    harness.advance(49)
    assert harness.running("job")
    harness.advance(2)
    assert not harness.running("job")
