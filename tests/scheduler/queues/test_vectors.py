"""Capacities whose kind differs between siblings, or between resources."""

import pytest

from ganger_scheduler.queues import Share, from_flat_keys, list_changes, to_yaml
from tests.scheduler.queues.configs import TWO, flat, from_yaml, pairs

MIXED = "legacy-queue-mode.enabled=false"
SIZE = {"gpu": 16, "vcores": 100, "memory": 1000}


def shares(config, kind="guarantee", partition="", size=SIZE):
    """Each leaf's GPUs, vcores and memory. The YAML form must give the same."""
    assert from_yaml(to_yaml(config)) == config
    bounds = config.bounds(partition, size)
    return {
        leaf.name: tuple(round(n, 6) for n in getattr(bounds[leaf.path], kind).values())
        for leaf in config.leaves
    }


@pytest.mark.parametrize("mode", [MIXED, ""])
def test_one_percentage_for_each_resource_is_that_percentage(mode):
    half = "[memory=50%,vcores=50%]"
    config = flat(mode, f"root.queues=a,b; root.a.capacity={half}; root.b.capacity={half}")
    assert config.fractions("")["root.a"] == (0.5, 1.0)
    assert shares(config) == {"a": (8, 50, 500), "b": (8, 50, 500)}
    assert not config.warnings


def test_amounts_come_first_then_percentages_then_weights():
    config = flat(
        "root.queues=a,b,c",
        "root.a.capacity=[memory=50%, vcores=2w, yarn.io/gpu=4]",
        "root.b.capacity=[memory=200, vcores=40%, yarn.io/gpu=25%]",
        "root.c.capacity=1w",
    )
    assert shares(config) == {"a": (4, 40, 400), "b": (3, 40, 200), "c": (9, 20, 400)}
    assert config.fractions("")["root.a"] == (None, None)


def test_plain_kinds_mix_at_every_level():
    config = flat(
        MIXED,
        "root.queues=a,b,c; root.a.queues=x,y",
        "root.a.capacity=[gpu=8,vcores=20,memory=200]; root.b.capacity=75; root.c.capacity=3w",
        "root.a.x.capacity=25; root.a.y.capacity=1w",
    )
    expected = {"x": (2, 5, 50), "y": (6, 15, 150), "b": (6, 60, 600), "c": (2, 20, 200)}
    assert shares(config) == expected


def test_amounts_that_take_everything_shrink_and_leave_nothing():
    config = flat("root.queues=a,b,c; root.a.capacity=[gpu=24,memory=1w]; root.b.capacity=[gpu=8]",
                  "root.c.capacity=50")  # fmt: skip
    assert shares(config) == {"a": (12, 0, 500), "b": (4, 0, 0), "c": (0, 50, 500)}


def test_mixed_percentages_may_leave_some_over():
    config = flat(MIXED, TWO, "root.b.capacity=10")
    assert config.queues["root.b"].share("") == Share(0.1, 1.0)


def test_a_maximum_caps_what_it_names_and_cuts_the_guarantee():
    config = flat(TWO, "root.a.maximum-capacity=[gpu=25%,memory=700]")
    assert shares(config, "maximum")["a"] == (4, 100, 700)
    assert shares(config)["a"] == (4, 40, 400)


def test_each_partition_has_its_own_vectors():
    label = "accessible-node-labels.big"
    config = flat(
        TWO,
        f"root.a.{label}.capacity=[gpu=2,vcores=10%,memory=1w]; root.b.{label}.capacity=1w",
        f"root.a.{label}.maximum-capacity=[gpu=50%]",
    )
    assert shares(config, partition="big") == {"a": (2, 10, 500), "b": (14, 90, 500)}
    assert shares(config, "maximum", "big")["a"] == (8, 100, 1000)
    assert shares(config)["a"] == (6.4, 40, 400)


def test_yaml_has_vectors_and_other_partitions_follow_them():
    config = from_yaml("queues: {a: {capacity: {gpu: 75%, vcores: 3w, memory: 10%}}, b: {}}")
    for partition in ("", "unnamed"):
        assert shares(config, partition=partition) == {"a": (12, 75, 100), "b": (4, 25, 900)}
    other = from_yaml("queues: {a: {capacity: {gpu: 2, vcores: 3w}}, b: {}}")
    change = "root.a: capacity vcores=3w,memory=10%,gpu=75% -> vcores=3w,gpu=2"
    assert change in list_changes(config, other)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("root.a.capacity=2w", "legacy-queue-mode.enabled false) lets them differ"),
        ("root.a.capacity=[gpu=50%,memory=1w]", "percentages of gpu add up to 110%"),
        (f"{MIXED}; root.a.capacity=41", "percentages add up to 101%"),
        ("root.a.capacity=[gpu=101%]", "root.a.capacity: 101% is outside 0 to 100"),
        ("root.a.capacity=[gpu=1w,yarn.io/gpu=2]", "root.a.capacity: gpu is given twice"),
        ("root.a.capacity=[*=5%]", "does not start with the name of a resource"),
        ("root.a.capacity=[gpu=w]", "root.a.capacity: '' is not a number"),
        ("root.a.maximum-capacity=[gpu=2w]", "root.a.maximum-capacity: '[gpu=2w]' has a weight"),
        ("root.a.maximum-capacity=[memory=30%,vcores=30%]", "guarantee (40% of the whole) is"),
        (
            "root.a.capacity=[gpu=4,memory=1w]; root.a.maximum-capacity=[gpu=2,memory=50%]",
            "its guarantee (gpu=4) is above its maximum (gpu=2)",
        ),
    ],
)
def test_refusals(refusal, keys, message):
    assert message in refusal(from_flat_keys, pairs(TWO, keys)).message
