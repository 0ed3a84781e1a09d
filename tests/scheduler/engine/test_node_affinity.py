"""Node affinity in waiting, preemption, reservations, restarts and scenarios."""

import json
import random

from ganger_common.node_affinity import NODE_NAME, NodeRule, Operator, meets
from ganger_scheduler.engine.state.obstacles import Why
from tests.cluster import run_ganger
from tests.scheduler.engine.harness import Harness, node, queues

HEALTHY = {"affinity": ((NodeRule("health", Operator.NOT_IN, ("bad",)),),)}
BAD = {"health": "bad"}


def nodes_of(world, name):
    return sorted(grant.node for grant in world.running(name))


def test_a_job_says_which_rule_is_unmet_and_starts_when_the_label_goes():
    world = Harness(nodes=[node("n", labels=BAD)])
    world.submit("job", request=HEALTHY)
    world.restart()
    world.advance()
    why = world.engine.explain("job")
    assert (why.reason, why.nodes) == (Why.NEVER_FITS, {"not meeting health NotIn bad": 1})
    assert "let it run on other nodes" in why.remedy
    world.put_node(node("n"))
    world.advance()
    assert nodes_of(world, "job") == ["n"]
    world.put_node(node("n", labels=BAD))
    world.rest()
    assert nodes_of(world, "job") == ["n"]


def full_cluster():
    world = Harness(queues(enabled=True), [node("m", labels=BAD), node("n")])
    world.submit("borrower", count=2, gpu=8)
    world.submit("job", "b", gpu=8, request=HEALTHY)
    return world


def test_victims_are_taken_only_where_the_job_may_run():
    world = full_cluster()
    world.rest()
    assert [grant.node for grant in world.evicted] == nodes_of(world, "job") == ["n"]


def test_room_that_was_being_freed_is_not_used_once_its_label_changes():
    world = full_cluster()
    world.put_node(node("n", labels=BAD))
    world.put_node(node("m"))
    world.rest()
    assert nodes_of(world, "job") == ["m"]


def test_a_waiting_gang_holds_no_room_where_it_may_not_run():
    world = Harness(queues(enabled=False), [node("m", labels=BAD), node("n")])
    world.submit("first", gpu=4, request=HEALTHY, time_limit=100)
    world.submit("gang", count=2, gpu=4, gang=True, request=HEALTHY)
    world.submit("later", count=3, gpu=4)
    assert nodes_of(world, "later") == ["m", "m"]
    world.finish("first")
    assert nodes_of(world, "gang") == ["n", "n"]


def test_placement_agrees_with_the_rules_taken_one_node_at_a_time():
    rng = random.Random(1)

    def some_rule():
        operator = rng.choice(list(Operator))
        count = {Operator.EXISTS: 0, Operator.DOES_NOT_EXIST: 0}.get(operator, 1)
        count += operator in (Operator.IN, Operator.NOT_IN)
        return NodeRule(
            rng.choice(["x", "y", NODE_NAME]), operator, tuple(rng.sample("0123", count))
        )

    world = Harness()
    for number in range(200):
        name = str(rng.randrange(8))
        labels = {key: rng.choice(["", "1", "2", "z"]) for key in "xy" if rng.random() < 0.7}
        world.put_node(node(name, 1, labels=labels))
        affinity = tuple(
            tuple(some_rule() for _ in range(rng.randint(1, 2))) for _ in range(rng.randint(1, 3))
        )
        world.submit(job := f"job-{number}", count=8, request={"affinity": affinity})
        allowed = [each for each in world.nodes.values() if meets(affinity, each.name, each.labels)]
        assert nodes_of(world, job) == sorted(each.name for each in allowed)
        world.finish(job)


def test_a_scenario_can_have_affinity(tmp_path):
    rule = {"key": "health", "operator": "NotIn", "values": ["bad"]}
    tasks = [{"count": 2, "resources": {"gpu": 1}, "affinity": [[rule]]}]
    scenario = {
        "queues": {"root.queues": "default", "root.default.capacity": "100"},
        "nodes": [
            {"name": "m", "labels": BAD, "resources": {"gpu": 1}},
            {"name": "n", "resources": {"gpu": 1}},
        ],
        "events": [{"at": 0, "submit": {"name": "j", "tasks": tasks}}],
        "until": 10,
    }
    (path := tmp_path / "scenario.json").write_text(json.dumps(scenario))
    runs = json.loads(run_ganger("simulate", path, "--json").stdout)["jobs"]["j"]["runs"]
    assert [run["node"] for run in runs] == ["n"]
    rule["operator"] = "Gt"
    path.write_text(json.dumps(scenario))
    assert "Gt takes one value" in run_ganger("simulate", path, expect=2).stderr
