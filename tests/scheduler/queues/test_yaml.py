import random

import pytest

from ganger.errors import GangerError
from ganger_scheduler.queues import (
    default_config,
    from_flat_keys,
    to_yaml,
)
from ganger_scheduler.queues.files import read_file
from tests.scheduler.queues.configs import EXAMPLES, from_yaml


def guarantees(config, partition=""):
    bounds = config.bounds(partition, {"gpu": 120})
    return {leaf.name: round(bounds[leaf.path].guarantee["gpu"], 6) for leaf in config.leaves}


@pytest.mark.parametrize(
    ("queues", "expected"),
    [
        ("[a, b, c]", (40, 40, 40)),
        ("{a: 50%, b: , c: }", (60, 30, 30)),
        ("{a: {weight: 4}, b: , c: 1w}", (80, 20, 20)),
        ("{a: 0, b: , c: }", (0, 60, 60)),
        ("{a: {capacity: {gpus: 8}}, b: {capacity: gpu=4}, c: }", (8, 4, 0)),
        ("{p: {capacity: {gpu: 8}, queues: [a, b]}, c: }", (4, 4, 0)),
        ("{a: {maximum: 10%}, b: , c: }", (12, 40, 40)),
    ],
)
def test_capacities_that_are_left_out(queues, expected):
    assert tuple(guarantees(from_yaml(f"queues: {queues}")).values()) == expected


def test_a_lone_user_may_use_an_idle_cluster():
    config = from_yaml("queues: [a, b]")
    leaf = config.queues["root.a"]
    assert (leaf.user_limit_factor, leaf.max_jobs, config.max_jobs) == (None, None, None)
    assert config.bounds("never-mentioned", {"gpu": 8})["root.a"].maximum == {"gpu": 8}
    assert from_yaml("queues: [default]") == default_config()


def test_partitions_follow_the_default_shares_among_those_with_access():
    config = from_yaml("queues: {a: 25%, b: {capacity: 25%, access: [p]}, c: {access: []}}")
    assert guarantees(config, "p") == {"a": 60, "b": 60, "c": 0}
    assert guarantees(config, "q") == {"a": 120, "b": 0, "c": 0}


def test_the_lab_example():
    loaded = read_file(EXAMPLES / "lab.yaml")
    config, vision = loaded.config, loaded.config.queues["root.research.vision"]
    assert guarantees(config, "h100") == {
        "production": 30,
        "vision": 60,
        "speech": 30,
        "default": 0,
    }
    assert (vision.job_order, vision.minimum_user_limit_percent) == ("fair", 25)
    assert (vision.min_run_time, config.preemption.grace) == (600, 120)
    assert config.queues["root.default"].max_allocation == {"gpu": 1, "memory": 65536}
    assert config.non_exclusive == {"h100"}


@pytest.mark.parametrize("path", sorted(EXAMPLES.iterdir()), ids=lambda path: path.name)
def test_examples_are_clean_and_convert(path):
    config = read_file(path).config
    assert not config.warnings
    assert from_yaml(to_yaml(config)) == config


def test_a_file_reads_the_same_however_it_was_typed(tmp_path):
    clean = "queues:\n  a:\n    capacity: 30%\n    ordering: fair\n    max_jobs: 3\n  b:\n"
    messy = (
        "# teams\r\n---\r\nQueues :  \r\n\r\n  a: # first\r\n    CAPACITY: ' 30 % '\r\n"
        "    ordering: FAIR \r\n    max-jobs: '3'\r\n  b: {}\r\n"
    )
    (tmp_path / "q.yml").write_bytes(messy.encode("utf-8-sig"))
    assert read_file(tmp_path / "q.yml").config == from_yaml(clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected one YAML document"),
        ("<configuration/>", "the name of an XML file ends in .xml"),
        ("queus: [a]", "q.yaml: queus: unknown key; did you mean queues?"),
        ("queues: {a: 50%, b: 40%}", "queue root: its children's capacities must add up to 100%"),
        ("queues: {a: 150%}", "queue root.a: capacity: 150% is outside 0 to 100"),
        ("queues: {a: {capacity: 5, weight: 1}}", "queue root.a: give capacity or weight"),
        ("queues: {a: {max_jobs: -1}}", "queue root.a: max_jobs: -1 is negative"),
        ("queues: {a: {max_jobs: 1, Max-Jobs: 2}}", "max_jobs is given twice"),
        ("queues: {a: {max_jobs: 1, queues: [b]}}", "max_jobs is for a leaf"),
        ("queues: {a: {min_run_time: soon}}", "min_run_time: 'soon' is not a length of time"),
        ("queues: {a: {user_limit_factor: .inf}}", "queue root.a: user_limit_factor: "),
        ("queues: {a: {submit: {user: [eve]}}}", "did you mean users?"),
        ("queues: {a: {submit: [[eve]]}}", "queue root.a: submit: expected a name"),
        ("queues: {a: [b]}", "queue root.a: expected a mapping"),
        ("queues: [a, 2024]", "put it in quotes"),
        ("queues: [a]\nmappings: [{queue: a}]", "needs a queue, and users or groups"),
        (
            "queues: [a]\npreemption: {lazy: maybe}",
            "preemption: lazy: 'maybe' is not true or false",
        ),
        ("queues: " + "{a: {queues: " * 40 + "[a]" + "}}" * 40, "deep"),
    ],
)
def test_refusals(refusal, text, message):
    error = refusal(from_yaml, text)
    assert error.message.startswith("q.yaml")
    assert message in error.message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {submitters: [ann]}", "root.a: submitters: unknown key; did you mean submit?"),
        ("a: {preemptable: false}", "root.a: preemptable: unknown key; did you mean preemptible?"),
        ("a: {maximum-capacity: 5}", "did you mean maximum?"),
        ("a: {mappings: []}", "root.a: mappings: it belongs at the top level"),
        ("a: {grace: 1m}", "root.a: grace: it belongs under `preemption:`"),
        ("a: {submit: }", "root.a: submit: it has no value"),
        ("a: {queue_ordering: utilization}", "did you mean ordering?"),
        ("a: {partitions: {p: {maxium: 5%}}}", "partitions: p: maxium: unknown key; did you"),
        ("a:\n  maximum: 50%", "queue root: maximum is indented as a queue"),
        ("a:\npreemption: {graze: 5}", "preemption: graze: unknown key; did you mean grace?"),
        ("a:\npartitions: {p: {exclusiv: no}}", "did you mean exclusive?"),
        ("a: {submit: [ann]}\nsubmit: '*'", "root.a: submit: it would keep nobody out, since root"),
        ("a: 0.5\n  b:", "capacity: 0.5 could be a fraction or a percentage: write 50% or 0.5%"),
        ("a: {maximum: 1}", "write 100% or 1%"),
        ("a: {min_user_limit: 0.25}", "min_user_limit: 0.25 could be a fraction or a percentage"),
        ("a: {max_coordinator_share: '.1'}", "write 10% or 0.1%"),
        ("a: {max_lifetime: 24}", "max_lifetime: 24 has no unit: write 24m for minutes, or 24h"),
        ("a: {min_run_time: 1:30}", "write 1h30m or 1m30s"),
        ("a: {max_allocation: {mem: 64}}", "memory 64 has no unit: write 64Gi or 64Mi"),
        ("a: 'gpu=2, memory=256'", "write 256Gi or 256Mi"),
    ],
)
def test_what_could_be_misread_is_refused(refusal, text, message):
    assert message in refusal(from_yaml, f"queues:\n  {text}").message


def test_numbers_that_can_mean_one_thing_need_no_unit():
    bare = "capacity: 30, min_user_limit: 25, max_lifetime: 0, max_allocation: {memory: 4096}"
    full = "capacity: 30%, min_user_limit: 25%, max_allocation: {memory: 4Gi}"
    assert from_yaml(f"queues: {{a: {{{bare}}}, b: }}") == from_yaml(
        f"queues: {{a: {{{full}}}, b: }}"
    )


ANY_QUEUE = {
    "accessible-node-labels": ["*", "p", "p,no", " "],
    "default-node-label-expression": ["p", " "],
    "state": ["STOPPED"],
    "acl_submit_applications": ["*", " ", "ann,007", " ml", "ann ml"],
    "acl_administer_queue": ["*", " ", "null ops"],
    "acl_application_max_priority": ["[user=ann max_priority=3 default_priority=1]"],
    "maximum-application-lifetime": ["0", "3661", "-1"],
    "default-application-lifetime": ["0", "60"],
    "maximum-allocation": ["memory=1001,vcores=2", "gpu=0.5"],
    "maximum-capacity": ["99.9", "[memory=100Gi]", "[gpu=50%,memory=100Gi]"],
    "maximum-application-priority": ["4"],
    "default-application-priority": ["2"],
    "maximum-am-resource-percent": ["0.07"],
    "minimum-user-limit-percent": ["33.3"],
    "user-limit-factor": ["-1", "1.66"],
    "user-settings.on.weight": ["0.5"],
    "disable_preemption": ["true", "false"],
    "intra-queue-preemption.disable_preemption": ["true", "false"],
    "minimum-run-time": ["0", "0.25"],
    "max-parallel-apps": ["3"],
    "priority": ["-2"],
}
CLUSTER = {
    "queue-mappings": ["u:%user:%user,g:ml:a.%primary_group"],
    "non-exclusive-node-labels": ["p", "unused"],
    "maximum-applications": ["-1", "50"],
    "user.ann.max-parallel-apps": ["2", "-1"],
    "resource-calculator": ["DefaultResourceCalculator"],
    "yarn.acl.enable": ["false"],
    "legacy-queue-mode.enabled": ["false"],
    "auto-queue-creation-v2.queue-expiration-time": ["0", "45"],
    "yarn.cluster.max-application-priority": ["3"],
    "yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill": ["1234"],
}
SPLITS = {
    ("33.33", "66.67"): 8,
    ("0", "100"): 4,
    ("1w", "2w"): 8,
    ("[gpu=1]", "[gpu=0]"): 1,
    ("[gpu=1,memory=25%,vcores=2w]", "1w"): 2,
    ("[memory=30%,vcores=30%]", "3w"): 2,
    ("[memory=1w,vcores=2w]", "0"): 1,
}
CREATION = {
    "auto-create-child-queue": ["leaf-queue-template"],
    "auto-queue-creation-v2": [
        "auto-queue-creation-v2.template",
        "auto-queue-creation-v2.parent-template",
        "*.auto-queue-creation-v2.leaf-template",
    ],
}
TEMPLATE = ANY_QUEUE | {
    "capacity": ["10", "2w", "[gpu=1]", "[gpu=1,memory=5%]"],
    "accessible-node-labels.p.capacity": ["10", "3w"],
}


def random_keys(rng):
    keys = {key: rng.choice(values) for key, values in CLUSTER.items() if rng.random() < 0.3}
    waiting = ["root"]
    while waiting:
        path = waiting.pop()
        keys |= {f"{path}.{k}": rng.choice(v) for k, v in ANY_QUEUE.items() if rng.random() < 0.15}
        if rng.random() < 0.15:
            keys[f"{path}.{(mode := rng.choice(list(CREATION)))}.enabled"] = "true"
            for stem in CREATION[mode]:
                chosen = (key for key in TEMPLATE if rng.random() < 0.1)
                keys |= {f"{path}.{stem}.{key}": rng.choice(TEMPLATE[key]) for key in chosen}
        if rng.random() < 0.6 ** path.count("."):
            keys |= {f"{path}.queues": "a,yes", f"{path}.allow-zero-capacity-sum": "true"}
            keys[f"{path}.ordering-policy"] = rng.choice(
                ["", "utilization", "priority-utilization"]
            )
            for key in ["capacity", "accessible-node-labels.p.capacity"][: rng.randint(1, 2)]:
                split = rng.choices(list(SPLITS), list(SPLITS.values()))[0]
                keys[f"{path}.a.{key}"], keys[f"{path}.yes.{key}"] = split
            waiting += [f"{path}.a", f"{path}.yes"]
    return keys


def test_whatever_the_keys_say_the_yaml_form_can_say():
    rng, converted = random.Random(1), 0
    for _ in range(150):
        keys = random_keys(rng)
        try:
            config = from_flat_keys(keys)
        except GangerError:
            continue
        assert from_yaml(to_yaml(config)) == config, keys
        converted += 1
    assert converted > 30
