"""Queues that are made from templates: both file forms, admission, and changes of the file."""

from dataclasses import replace

import pytest

from ganger.errors import Reason
from ganger_scheduler.queues import (
    administered_queues,
    admit,
    as_written,
    from_flat_keys,
    refresh,
    to_yaml,
    with_leaves,
    without_leaves,
)
from tests.scheduler.queues.configs import flat, from_yaml, pairs

TREE = "root.queues=default,people; root.default.capacity=20; root.people.capacity=80"
L, T = "root.people.auto-create-child-queue", "root.people.leaf-queue-template"
V2 = "auto-queue-creation-v2"
F = f"root.people.{V2}"
LEGACY = f"{TREE}; {L}.enabled=true; {T}.capacity=25; queue-mappings=u:%user:people.%user"
FLEXIBLE = f"{TREE}; {F}.enabled=true"


def made(config, *names):
    assert from_yaml(to_yaml(config)) == config
    return with_leaves(config, [f"root.people.{name}" for name in names])


def gpus(config, partition=""):
    bounds = config.bounds(partition, {"gpu": 100})
    return {leaf.name: round(bounds[leaf.path].guarantee["gpu"], 6) for leaf in config.leaves}


def test_a_legacy_parent_makes_a_leaf_for_each_user():
    config = flat(LEGACY, f"{T}.user-limit-factor=4; {T}.ordering-policy=fair")
    leaf = admit(config, user="ann").leaf
    assert (leaf.path, leaf.user_limit_factor, leaf.job_order) == ("root.people.ann", 4, "fair")
    assert leaf.max_jobs == 2000
    assert not config.warnings
    assert gpus(made(config, "ann", "bob")) == {"default": 20, "ann": 20, "bob": 20}
    assert gpus(made(config, *"abcde")) == {"default": 20} | dict.fromkeys("abcde", 16)


def test_created_percentages_leave_the_listed_ones_whole():
    config = from_yaml("queues: {people: {queues: {lab: 40%}, leaf_template: 50%}}")
    assert gpus(made(config, "a", "b")) == {"lab": 40, "a": 30, "b": 30}


def test_flexible_queues_weigh_in_beside_the_listed_ones():
    config = flat(FLEXIBLE, "root.people.queues=lab; root.people.lab.capacity=2w")
    assert gpus(config)["lab"] == 80
    assert gpus(made(config, "a", "g.b", "g.c")) == {
        "default": 20,
        "lab": 40,
        "a": 20,
        "b": 10,
        "c": 10,
    }
    assert made(config, "a", "b") == made(config, "b", "a")


def test_flexible_defaults_beat_the_global_ones():
    config = flat(FLEXIBLE, "user-limit-factor=2; maximum-am-resource-percent=0.1")
    leaf = admit(config, user="ann", queue="people.x").leaf
    assert (leaf.user_limit_factor, leaf.max_coordinator_fraction) == (None, None)


def test_which_template_key_wins():
    config = flat(
        FLEXIBLE,
        f"{F}.template.priority=1; {F}.leaf-template.priority=2; root.*.{V2}.template.priority=3",
        f"root.*.{V2}.leaf-template.max-parallel-apps=4; {F}.template.max-parallel-apps=5",
        f"root.people.*.{V2}.template.priority=6; root.*.*.{V2}.template.priority=7",
        f"{F}.parent-template.capacity=3w; {F}.leaf-template.user-settings.j.doe.weight=0.5",
    )
    assert not config.warnings
    queues = made(config, "a", "g.b").queues
    a, g, b = (queues[f"root.people.{name}"] for name in ("a", "g", "g.b"))
    assert [(q.priority, q.max_parallel_jobs) for q in (a, g, b)] == [(2, 4), (1, 5), (6, None)]
    assert a.user_weights == {"j.doe": 0.5}
    assert gpus(made(config, "a", "g.b")) == {"default": 20, "a": 20, "b": 60}


def test_templates_have_shares_of_partitions():
    big = "accessible-node-labels.big.capacity"
    for keys, each in ((f"{LEGACY}; {T}.{big}=10", 10), (LEGACY, 0), (FLEXIBLE, 50)):
        config = made(flat(keys, f"root.people.{big}=100"), "a", "b")
        assert gpus(config, "big")["a"] == each
    config = from_yaml("queues: {people: {queues: {lab: {weight: 3}}, leaf_template: {}}}")
    assert gpus(made(config, "a"), "unnamed") == {"lab": 75, "a": 25}


@pytest.mark.parametrize(
    ("keys", "levels"),
    [("", 2), (f"{F}.maximum-queue-depth=1", 1), (f"{V2}.maximum-queue-depth=3", 3)],
)
def test_depth(refusal, keys, levels):
    config, deepest = flat(FLEXIBLE, keys), "people" + ".x" * levels
    assert admit(config, user="ann", queue=deepest).queue == f"root.{deepest}"
    assert "creates no parents" in refusal(admit, config, user="ann", queue=f"{deepest}.y").message


@pytest.mark.parametrize(
    "keys",
    [
        f"{LEGACY}; {L}.max-queues=4",
        f"{LEGACY}; {L}.fail-on-exceeding-parent-capacity=true",
        f"{FLEXIBLE}; {F}.max-queues=4; queue-mappings=u:%user:people.%user",
    ],
)
def test_their_number_is_bounded(refusal, keys):
    assert admit(made(flat(keys), *"abc"), user="d").queue == "root.people.d"
    full = made(flat(keys), *"abcd")
    assert admit(full, user="a").queue == "root.people.a"
    limit = "root.people has reached its limit of 4 (max_queues)"
    assert limit in refusal(admit, full, user="e", queue="people.e").message
    mapped = admit(full, user="e")
    assert (mapped.queue, limit in mapped.warnings[0]) == ("root.default", True)


def test_the_cluster_s_limit_on_queues_binds_too(refusal):
    config = from_yaml("queues: {people: {leaf_template: {}, max_queues: 99999}}")
    full = made(config, *map(str, range(9998)))
    assert "10,000 queues at most" in refusal(admit, full, user="a", queue="people.a").message


@pytest.mark.parametrize(
    ("user", "queue"),
    [
        ("j.doe", "people.j_dot_doe"),
        ("root.default", "people.root_dot_default"),
        ("Ann Lee", "people.Ann Lee"),
        ("ANN", "people.ANN"),
        ("%primary_group", "people.%primary_group"),
        ("default", "people.default"),
        ("(leaf)", "default"),
        ("a\nb", "default"),
        ("x" * 256, "default"),
    ],
)
def test_odd_user_names(user, queue):
    assert admit(made(flat(LEGACY), "ann"), user=user, groups=["g"]).queue == f"root.{queue}"


@pytest.mark.parametrize("name", ["people.", "people..a", "people. a", "people.a.b", "people.g"])
def test_names_that_make_no_leaf(refusal, name):
    config = made(flat(FLEXIBLE), "a", "g.b")
    assert "cannot be created" in refusal(admit, config, user="ann", queue=name).message


def test_created_queues_do_not_hide_listed_ones(refusal):
    config = from_yaml("queues: {vision: {}, people: {parent_template: {}, leaf_template: {}}}")
    config = made(config, "vision", "default", "solo", "x.people")
    assert admit(config, user="ann", queue="vision").queue == "root.vision"
    assert admit(config, user="ann", queue="people.a").queue == "root.people.a"
    assert admit(config, user="ann", queue="solo").queue == "root.people.solo"
    message = "there is no queue default: use root.vision or root.people.NAME or root.people.NAME."
    assert message in refusal(admit, config, user="ann").message


def test_acls_of_the_template_and_above(refusal):
    closed = "root.acl_submit_applications= ; root.acl_administer_queue= "
    acls = f"{T}.acl_submit_applications= ml; {T}.acl_administer_queue=lead"
    config = made(flat(LEGACY, closed, acls, "root.people.acl_submit_applications=guest"))
    assert admit(config, user="ann", groups=["ml"]).queue == "root.people.ann"
    assert admit(config, user="guest").queue == "root.people.guest"
    assert refusal(admit, config, user="eve").reason is Reason.FORBIDDEN
    asked = ["root.people.ann", "root.default", "root.gone.x", "", "people"]
    assert administered_queues(config, "lead", [], asked) == ["root.people.ann"]
    assert administered_queues(config, "ann", ["ml"], asked) == []
    assert "everybody may submit" in flat(LEGACY, acls).warnings[0]


def test_in_yaml_a_guarded_template_opens_nothing_else(refusal):
    config = made(from_yaml("queues: {default: {}, people: {leaf_template: {submit: [ann]}}}"))
    assert refusal(admit, config, user="eve", queue="people.x").reason is Reason.FORBIDDEN
    assert admit(config, user="eve").queue == "root.default"


def test_removal_takes_emptied_parents_along():
    config = flat(FLEXIBLE)
    grown = made(config, "a", "g.b", "g.c")
    assert without_leaves(grown, ["root.people.g.b"]) == made(config, "a", "g.c")
    assert without_leaves(grown, ["root.people.g.b", "root.people.g.c"]) == made(config, "a")
    assert as_written(grown) == config == from_yaml(to_yaml(grown))


@pytest.mark.parametrize(
    ("keys", "expiry"),
    [
        ("", 300),
        (f"{V2}.queue-expiration-time=7", 7),
        (f"{F}.queue-auto-removal.enable=false", None),
        (f"{F}.template.{V2}.queue-auto-removal.enable=false", None),
    ],
)
def test_expiry(keys, expiry):
    config = made(flat(FLEXIBLE, keys), "g.a")
    assert [config.queues[p].queue_expiry for p in ("root.people", "root.people.g")] == [expiry] * 2
    assert not config.warnings


def test_a_new_file_keeps_the_created_queues_that_it_can(refusal):
    old, busy = made(flat(FLEXIBLE), "a", "g.b"), ["root.people.a"]
    checked = refresh(old, flat(FLEXIBLE, f"{F}.leaf-template.capacity=3w"), busy)
    assert checked.changes == ("root.people.(leaf): capacity 1w -> 3w",)
    assert gpus(checked.config) == {"default": 20, "a": 60, "b": 20}
    listed = flat(TREE, "root.people.queues=a; root.people.a.capacity=100")
    assert gpus(refresh(old, listed, busy).config) == {"default": 20, "a": 80}
    message = refusal(refresh, old, listed, ["root.people.g.b"]).message
    assert "root.people.g.b: it was created for jobs, and cannot go until" in message


def test_a_stand_in_hands_its_busy_queues_to_the_templates():
    stand_in = replace(from_yaml("queues: {people: {queues: [a, b]}}"), built_in=True)
    assert refresh(stand_in, flat(LEGACY), ["root.people.a"]).config == made(flat(LEGACY), "a")


def test_a_parent_that_stays_stopped_creates_nothing(refusal):
    config = refresh(flat(LEGACY, "root.people.state=STOPPED"), flat(LEGACY)).config
    assert "is stopped" in refusal(admit, made(config), user="ann").message


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (f"{LEGACY}; {T}.capacity=lots", f"{T}.capacity: 'lots' is not a number"),
        (f"{FLEXIBLE}; root.*.{V2}.template.priority=x", f"root.*.{V2}.template.priority: 'x'"),
        (f"{LEGACY}; {T}.maximum-capacity=10", "root.people.(leaf): its guarantee (20%"),
        (f"{LEGACY}; {F}.enabled=true", "not both"),
        (f"{LEGACY}; {L}.management-policy=x.Mine", f"{L}.management-policy: 'x.Mine' cannot"),
        (f"{FLEXIBLE}; {F}.maximum-queue-depth=0", "maximum-queue-depth: 0 is outside 1 to 32"),
        (
            f"{FLEXIBLE}; root.people.ann.acl_submit_applications=ann",
            "root.people.ann.acl_submit_applications: a created queue takes only its template's",
        ),
        (f"{LEGACY}; queue-mappings=u:ann:people", "which is a parent"),
    ],
)
def test_xml_refusals(refusal, keys, message):
    assert message in refusal(from_flat_keys, pairs(keys)).message


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        (f"{TREE}; {T}.capacity=5", "no queue is created that takes it"),
        (f"{TREE}; {F}.max-queues=5", f"it needs a queue with {V2}.enabled"),
        (f"{LEGACY}; {T}.user-limit-facter=5", f"did you mean {T}.user-limit-factor?"),
        (f"{FLEXIBLE}; root.people.queues=a; root.people.a.capacity=100", "guaranteed nothing"),
        (f"{LEGACY}; queue-mappings=u:%user:peple.%user", "there is no queue peple"),
    ],
)
def test_xml_warnings(keys, warning):
    (found,) = flat(keys).warnings
    assert warning in found


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("leaf_template: true", "leaf_template: write `{}`"),
        ("leaf_template: ", "leaf_template: it has no value"),
        ("leaf_template: {queues: [a]}", "leaf_template: queues: a queue that is created"),
        ("leaf_template: {maximun: 5%}", "did you mean maximum?"),
        ("max_queues: 5", "max_queues: it creates no queues"),
        ("leaf_template: {}, queues: [(leaf)]", "stands for a template"),
    ],
)
def test_yaml_refusals(refusal, keys, message):
    assert message in refusal(from_yaml, f"queues: {{people: {{{keys}}}}}").message


def test_a_partition_that_only_a_template_has_gets_a_warning():
    config = flat(LEGACY, f"{T}.accessible-node-labels.h100.capacity=5")
    (warning,) = config.warnings
    assert "that root.people creates get nothing of partition h100" in warning
    assert gpus(made(config, "ann"), "h100") == {"default": 0, "ann": 0}
