import pytest

from ganger.errors import Reason
from ganger_scheduler.queues import Ask, administered_queues, admit, default_config
from tests.scheduler.queues.configs import NESTED, TWO, flat, from_yaml

CLOSED = "root.acl_submit_applications= ; root.acl_administer_queue=ops"


def test_the_default_configuration_takes_anything():
    asks = [Ask({"gpu": 64}, "big")]
    admitted = admit(default_config(), user="eve", priority=99, asks=asks, node_partitions=["big"])
    assert (admitted.queue, admitted.priority, admitted.partitions) == (
        "root.default",
        99,
        ("big",),
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("x", "could be root.a.x or root.b.x"),
        ("a", "is a parent and takes no jobs: use root.a.x or root.a.vision"),
        ("vison", "did you mean vision?"),
        ("", "there is no queue default: use root.a.x or"),
        ("old", "is stopped"),
    ],
)
def test_names(refusal, name, message):
    config = from_yaml(
        "queues: {a: {queues: [x, vision]}, b: {queues: [x]}, old: {state: stopped}}"
    )
    for good in ("vision", "a.vision", "root.a.vision"):
        assert admit(config, user="eve", queue=good).queue == "root.a.vision"
    error = refusal(admit, config, user="eve", queue=name)
    assert error.reason is Reason.NOT_ADMITTED
    assert message in error.message


@pytest.mark.parametrize(
    ("user", "groups", "asked", "override", "expected"),
    [
        ("ann", ["ml"], "", False, "a"),
        ("ann", [], "default", False, "a"),
        ("ann", [], "ml", False, "ml"),
        ("ann", [], "ml", True, "a"),
        ("bob", ["ml", "staff"], "", False, "ml"),
        ("cy", ["staff", "none", "ml"], "", False, "ml"),
        ("dee", [], "", False, "people.dee"),
        ("eve", [], "ml", True, "default"),
        ("root.a", [], "", False, "default"),
    ],
)
def test_mappings(user, groups, asked, override, expected):
    config = flat(
        "root.queues=default,a,ml,people; root.default.capacity=1w",
        f"root.people.queues=dee; queue-mappings-override.enable={override}",
        "queue-mappings=u:ann:a, u:cy:%secondary_group, g:ml:%primary_group, u:%user:people.%user",
    )
    assert admit(config, user=user, groups=groups, queue=asked).queue == f"root.{expected}"


def test_either_acl_on_any_ancestor_admits(refusal):
    acls = "root.a.acl_submit_applications=ann; root.a.x.acl_submit_applications= ml"
    config = flat(NESTED, CLOSED, acls)
    for user, groups in (("ann", []), ("ops", []), ("eve", ["ml"])):
        assert admit(config, user=user, groups=groups, queue="x").queue == "root.a.x"
    assert refusal(admit, config, user="ml", queue="x").reason is Reason.FORBIDDEN
    assert admit(flat(NESTED, CLOSED, "yarn.acl.enable=false"), user="eve", queue="x")


def test_an_open_root_admits_everybody_and_makes_nobody_an_admin():
    config = flat(TWO, "root.acl_submit_applications= ; root.a.acl_submit_applications=ann")
    assert admit(config, user="eve", queue="a")
    assert administered_queues(config, "eve", []) == []


def test_in_yaml_one_list_closes_its_queue_and_no_other(refusal):
    config = from_yaml("queues: {a: {submit: [ann], admins: {groups: [ops]}, queues: [x]}, b: }")
    assert admit(config, user="eve", queue="b")
    assert admit(config, user="ann", queue="x")
    assert refusal(admit, config, user="eve", queue="x").reason is Reason.FORBIDDEN
    assert administered_queues(config, "eve", ["ops"]) == ["root.a.x"]


def test_priority_is_defaulted_and_cut():
    config = from_yaml("queues: {default: {default_job_priority: 2, max_job_priority: 5}}")
    plain, greedy = admit(config, user="eve"), admit(config, user="eve", priority=9)
    assert (plain.priority, plain.warnings) == (2, ())
    assert (greedy.priority, len(greedy.warnings)) == (5, 1)


def test_priority_rules(refusal):
    rules = "[user=ann max_priority=5 default_priority=2] [group=ml max_priority=1]"
    config = flat(TWO, f"root.a.acl_application_max_priority={rules}")
    assert admit(config, user="ann", queue="a").priority == 2
    assert admit(config, user="ann", queue="a", priority=5).priority == 5
    assert admit(config, user="eve", queue="a").priority == 0
    error = refusal(admit, config, user="eve", groups=["ml"], queue="a", priority=2)
    assert error.reason is Reason.FORBIDDEN


def test_requests(refusal):
    config = from_yaml(
        "queues: {default: {access: [big], default_partition: big, max_allocation: {gpu: 2}}, b: }"
    )
    asks = [Ask({"gpu": 2, "memory": 1e6}), Ask({}, "")]
    assert admit(config, user="eve", asks=asks, node_partitions=[]).partitions == ("big", "")
    for queue, ask, message in (
        ("default", Ask({"gpu": 3}), "maximum allocation of queue root.default is gpu=2"),
        ("default", Ask({}, "small"), "no access to partition small"),
        ("b", Ask({}, "bigg"), "there is no partition bigg; did you mean big?"),
        ("b", Ask({}, "big&&small"), "may name one partition"),
    ):
        error = refusal(admit, config, user="eve", queue=queue, asks=[ask], node_partitions=[])
        assert message in error.message


def test_a_mapping_that_leads_nowhere_is_named_in_the_refusal(refusal):
    config = from_yaml("queues: [vision]\nmappings: [{users: [eve], queue: '%primary_group'}]")
    error = refusal(admit, config, user="eve", groups=["staff"])
    assert "mapping to %primary_group leads to no leaf queue (eve's groups are staff)" in str(error)
