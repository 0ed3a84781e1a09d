"""Start estimates, against what then happens."""

import math
from random import Random

import pytest

from ganger_scheduler.engine import GrantState
from ganger_scheduler.engine.lookahead import projection
from tests.scheduler.engine.harness import Harness, node, queues

SIZES = [(1, 1), (1, 1), (1, 2), (1, 4), (1, 8), (2, 8), (3, 4)]


class Timed(Harness):
    """Jobs run to their time limits, and victims take all their grace."""

    def run(self, until=math.inf):
        """Return when each job first got room."""
        starts = {}
        while self.now < until:
            ends = {
                name: min(grant.create_time for grant in grants) + limit
                for name, stored in self.demands.items()
                if (limit := stored.demand.time_limit) and (grants := self.running(name))
            }
            kills = {grant.id: grant.stop.kill_time for grant in self.in_state(GrantState.REVOKED)}
            time = min(until, self.next_time or until, *ends.values(), *kills.values())
            if time == math.inf:
                break
            for name in [name for name, end in ends.items() if end <= time]:
                self.remove(name)
                kills |= {grant.id: time for grant in self.held(name)}
            for grant_id in [grant_id for grant_id, end in kills.items() if end <= time]:
                self.engine.end_grant(grant_id)
            for grant in self.advance(time - self.now).granted:
                starts.setdefault(grant.demand_id, self.now)
        return starts


def busy_cluster(seed, limits, jobs=16):
    rng = Random(seed)
    keys = {"root.b.maximum-capacity": 70, "root.c.max-parallel-apps": 2}
    config = queues({"a": 40, "b": 30, "c": 30}, keys)
    world = Timed(config, [node(f"n{number}") for number in range(3)])
    for number in range(jobs):
        terms = {"time_limit": rng.choice(limits), "priority": rng.choice([0, 0, 1])}
        world.submit(f"j{number}", rng.choice("abc"), *rng.choice(SIZES), gang=True, **terms)
        world.run(world.now + rng.choice([1, 20]))
    return world


def estimates(world):
    said = {name: world.engine.explain(name) for name in world.demands}
    return {
        name: why.start_time for name, why in said.items() if why.reason not in ("", "STOPPING")
    }


@pytest.mark.parametrize("seed", range(40))
def test_every_estimate_comes_true_through_queues_limits_backfill_and_preemption(seed):
    world = busy_cluster(seed, [300, 500, 1100])
    said = estimates(world)
    starts = world.run()
    assert len(said) > 5
    assert said == {name: starts[name] for name in said}


@pytest.mark.parametrize("seed", range(40))
def test_no_estimate_is_given_just_where_work_with_no_time_limit_is_in_the_way(seed):
    world = busy_cluster(seed, [300, 500, 1100, None])
    said = estimates(world)
    starts = world.run()
    assert said == {name: starts.get(name) for name in said}


def test_every_job_runs_in_the_end():
    for seed in range(100):
        world = busy_cluster(seed, [300, 500, 1100])
        world.run()
        assert not world.demands, seed


def test_asking_changes_no_decision():
    asked, left_alone = (busy_cluster(1, [300, 500, None]) for _ in range(2))
    estimates(asked)
    assert asked.run() == left_alone.run()


def test_an_estimate_follows_a_change():
    world = Timed(nodes=[node("n")])
    for name in ("first", "second", "third"):
        world.submit(name, gpu=8, time_limit=100)
    assert estimates(world) == {"second": 100, "third": 200}
    world.finish("second")
    assert estimates(world) == {"third": 100}


def test_a_job_keeps_its_room_for_the_grace_that_it_asked_for():
    world = Timed(nodes=[node("n")])
    world.submit("saves", gpu=8, time_limit=100, grace=40)
    world.submit("next", gpu=8)
    assert estimates(world) == {"next": 140}


def long_line():
    world = Timed(nodes=[node("n")])
    for number in range(20):
        world.submit(f"j{number}", gpu=8, time_limit=60)
    return world


def test_one_answer_looks_only_so_far_and_the_next_looks_further(monkeypatch):
    monkeypatch.setattr(projection, "MAX_EFFORT", 200)
    world = long_line()
    first = world.engine.explain("j19")
    assert first.start_time is None
    assert first.outlook.startswith("not within 1")
    world.advance(1)
    assert world.engine.explain("j19").start_time == 19 * 60


def test_a_large_cluster_estimates_only_for_the_first_in_a_queue(monkeypatch):
    monkeypatch.setattr(projection, "MAX_SIZE", 10)
    world = long_line()
    first, second = world.engine.explain("j1"), world.engine.explain("j2")
    assert (first.start_time, second.start_time) == (60, None)
    assert first.outlook.endswith("no other waiting job takes the room")
    assert "too much work before it" in second.outlook
