"""YARN's JSON mapping rules, and the same in YAML."""

import json

import pytest

from ganger.errors import Reason
from ganger_scheduler.queues import admit, from_flat_keys, from_text, to_yaml, with_leaves
from ganger_scheduler.queues.files import read_file
from tests.scheduler.queues.configs import flat, from_yaml, pairs, xml

TREE = """
    root.queues=default,batch,ml,ops,people; root.default.capacity=1w; maximum-applications=-1;
    root.ml.auto-create-child-queue.enabled=true; root.people.auto-queue-creation-v2.enabled=true
"""
JSON = "mapping-rule-format=json"
ANN = {"user": "ann", "groups": ["staff", "other", "ml", "ops"], "name": "etl.v2"}


def rule(policy, **fields):
    return {"type": "user", "matches": "*", "policy": policy} | fields


def with_rules(*rules, override=True):
    keys = pairs(TREE, JSON, f"queue-mappings-override.enable={override}")
    config = from_flat_keys(keys | {"mapping-rule-json": json.dumps({"rules": rules})})
    assert from_yaml(to_yaml(config)) == config
    return config


@pytest.mark.parametrize(
    ("placing", "asked", "expected"),
    [
        (rule("user", parentQueue="root.people"), "", "people.ann"),
        (rule("primaryGroup", parentQueue="people"), "", "people.staff"),
        (rule("primaryGroupUser", parentQueue="people"), "", "people.staff.ann"),
        (rule("secondaryGroup"), "", "ops"),
        (rule("secondaryGroupUser"), "", "ml.ann"),
        (rule("applicationName", parentQueue="people"), "", "people.etl_dot_v2"),
        (rule("specified"), "root.people.x", "people.x"),
        (rule("defaultQueue"), "ops", "default"),
        (rule("custom", customPlacement="%specified.%user"), "root.people.x", "people.x.ann"),
        (rule("custom", customPlacement="ml.fixed"), "", "ml.fixed"),
        (rule("DefaultQueue", type="GROUP", matches=" ops "), "", "default"),
        (rule("defaultQueue", type="application", matches="etl.v2"), "", "default"),
        (rule("defaultQueue", type="application"), "", "default"),
        (rule("defaultQueue", matches="ann"), "", "default"),
        (rule("user", fallbackResult="placeDefault"), "", "default"),
        # These do not match, or lead nowhere, and so the last rule decides.
        (rule("reject", matches="Ann"), "", "batch"),
        (rule("reject", type="group", matches="ann"), "", "batch"),
        (rule("reject", type="application", matches="etl"), "", "batch"),
        (rule("specified"), "", "batch"),
        (rule("specified"), "nowhere", "batch"),
        (rule("user"), "", "batch"),
        (rule("primaryGroupUser"), "", "batch"),
        (rule("user", parentQueue="people", create=False), "", "batch"),
    ],
)
def test_where_a_rule_leads(placing, asked, expected):
    config = with_rules(placing, rule("custom", customPlacement="batch"))
    admitted = admit(config, queue=asked, **ANN)
    assert (admitted.queue, admitted.warnings, config.warnings) == (f"root.{expected}", (), ())


def test_a_rule_that_may_not_create_uses_what_has_been_created():
    config = with_rules(rule("user", parentQueue="people", create=False))
    assert admit(with_leaves(config, ["root.people.ann"]), **ANN).queue == "root.people.ann"


def test_the_default_can_be_changed_for_the_later_rules():
    to_batch, to_people = (rule("setDefaultQueue", value=q) for q in ("root.batch", "people"))
    for rules, expected in (
        ([to_batch, rule("defaultQueue")], "batch"),
        ([to_batch, rule("user", fallbackResult="placeDefault")], "batch"),
        ([to_batch | {"matches": "bob"}, rule("defaultQueue")], "default"),
        ([to_batch], "default"),
        ([to_people, rule("custom", customPlacement="%default.%user")], "people.ann"),
    ):
        assert admit(with_rules(*rules), **ANN).queue == f"root.{expected}"


def test_rejection(refusal):
    error = refusal(admit, with_rules(rule("user"), rule("reject")), **ANN)
    assert error.reason is Reason.NOT_ADMITTED
    assert "mapping 2 of the queue file refuses" in error.message
    error = refusal(admit, with_rules(rule("user", fallbackResult="reject")), **ANN)
    assert "the mapping to %user leads to no leaf queue" in error.message


def test_without_override_a_named_queue_is_kept():
    assert admit(with_rules(rule("reject"), override=False), queue="ops", **ANN).queue == "root.ops"


def test_the_older_list_by_job_name_follows_the_users():
    by_name = "yarn.scheduler.queue-placement-rules.app-name=etl:batch,%application:ml.%application"
    config = flat(TREE, "queue-mappings=u:bob:ops", by_name)
    jobs = [("bob", "etl"), ("ann", "etl"), ("ann", "x")]
    found = [admit(config, user=user, name=name).queue for user, name in jobs]
    assert found == ["root.ops", "root.batch", "root.ml.x"]


@pytest.mark.parametrize("absolute", [True, False])
def test_rules_in_a_file_travel_with_the_xml(tmp_path, refusal, absolute):
    rules, main = tmp_path / "rules.json", tmp_path / "q.xml"
    main.write_text(
        xml(f"{TREE}; {JSON}; mapping-rule-json-file={rules if absolute else rules.name}")
    )
    assert f"mapping-rule-json-file: {rules}: No such file" in refusal(read_file, main).message
    rules.write_text("{")
    assert "q.xml: mapping-rule-json-file: " in refusal(read_file, main).message
    text = json.dumps({"rules": [rule("user", parentQueue="people")]}, indent=1)
    rules.write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    loaded = read_file(main)
    assert not loaded.config.warnings
    assert "may not refer to files" in refusal(from_text, main.read_text(), "q.xml").message
    rules.unlink()
    assert admit(from_text(loaded.text, loaded.name), **ANN).queue == "root.people.ann"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "truncated"),
        ("[" * 100_000, "Expected `object`, got `array`"),
        ('{"rules": [{"type": "user", "matches": "*"}]}', "missing required field `policy`"),
        (rule("user", parentqueue="x"), "unknown field `parentqueue`"),
        (rule("usr"), "rule 1: policy: 'usr' is not user or"),
        (rule("user", type="host"), "rule 1: type: 'host' is not"),
        (rule("user", type="group"), "rule 1: matches: * cannot match groups"),
        (rule("user", matches=""), "rule 1: matches: it is empty"),
        (rule("user", fallbackResult="retry"), "rule 1: fallbackResult: 'retry' is not"),
        (rule("custom"), "rule 1: the policy custom needs a customPlacement"),
        (rule("setDefaultQueue"), "needs a value"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_rules(refusal, text, message):
    text = text if isinstance(text, str) else json.dumps({"rules": [text]})
    error = refusal(from_flat_keys, pairs(TREE, JSON) | {"mapping-rule-json": text})
    assert "mapping-rule-json: " in error.message
    assert message in error.message


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        (JSON, "neither mapping-rule-json nor mapping-rule-json-file is set"),
        ('mapping-rule-json={"rules": []}', "mapping-rule-format must be json"),
        (f'{JSON}; mapping-rule-json={{"rules": []}}; queue-mappings=u:a:ops', "format is json"),
    ],
)
def test_keys_of_the_other_format(keys, warning):
    (found,) = flat(TREE, keys).warnings
    assert warning in found


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("{users: ann, queue: a, reject: true}", "each mapping needs a queue"),
        ("{users: ann, reject: false}", "each mapping needs a queue"),
        ("{jobs: [x], users: [], queue: a}", "each mapping needs a queue"),
        ("{users: ann, reject: true, fallback: skip}", "fallback is only for a mapping with a"),
        ("{users: ann, queue: a, fallback: skp}", "did you mean skip?"),
    ],
)
def test_bad_mappings_in_yaml(refusal, mapping, message):
    assert message in refusal(from_yaml, f"{{queues: [a], mappings: [{mapping}]}}").message


@pytest.mark.parametrize("leaves", ["default", "default-queue,default"])
def test_kais_default_queue_is_ours_unless_one_has_its_name(leaves):
    names = leaves.split(",")
    keys = {"root.queues": leaves} | {f"root.{name}.capacity": "1w" for name in names}
    admitted = admit(from_flat_keys(keys), user="ann", queue="default-queue")
    assert admitted.queue == f"root.{names[0]}"
