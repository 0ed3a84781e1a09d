"""A setting is declared once, in the model. These hold everything else to that declaration."""

import dataclasses
import re

import pytest

from ganger_scheduler.queues import Preemption, Queue, QueueConfig, Tuning
from ganger_scheduler.queues.hadoop import ignored_keys
from ganger_scheduler.queues.kinds.properties import MONITOR
from ganger_scheduler.queues.settings import Scope, settings_of
from ganger_scheduler.queues.yaml import keys as yaml_keys
from tests.scheduler.queues.configs import EXAMPLES

MANUAL = (
    (EXAMPLES.parents[1] / "docs" / "queues.md")
    .read_text()
    .replace("`L.", "`Q.auto-create-child-queue.")
    .replace("`F.", "`Q.auto-queue-creation-v2.")
)
MODELS = (Queue, QueueConfig, Preemption, Tuning)
SECTIONS = {
    Queue: MANUAL.partition("## Keys of the cluster")[0],
    QueueConfig: MANUAL.partition("## Keys of the cluster")[2],
    Preemption: MANUAL.partition("### Preemption")[2],
    Tuning: MANUAL.partition("### Tuning")[2],
}


def test_every_field_of_the_model_is_a_setting_or_structure():
    others = {
        field.name
        for model in MODELS
        for field in dataclasses.fields(model)
        if field.name not in settings_of(model)
    }
    structure = {"queues", "path", "children", "shares", "preemption", "tuning", "non_exclusive"}
    assert others == structure | {
        "templates",
        "template",
        "creates",
        "warnings",
        "stated",
        "built_in",
    }


@pytest.mark.parametrize(
    ("model", "field"), [(model, field) for model in MODELS for field in settings_of(model)]
)
def test_the_manual_has_the_row_that_a_declaration_gives(model, field):
    setting = settings_of(model)[field]
    rows = (line.split("|")[1:-1] for line in SECTIONS[model].splitlines() if line.startswith("|"))
    row = next((cells for cells in rows if f"`{setting.key}`" in cells[0]), None)
    assert row, f"docs/queues.md needs a row for `{setting.key}`"
    if setting.xml:
        key = f"Q.{setting.xml.key}" if model is Queue else setting.xml.key.replace(MONITOR, "P.")
        assert f"`{key}`" in row[1]
    else:
        assert "`" not in row[1]
    marks = {
        "leaf": setting.scope is Scope.LEAF,
        "inherited": setting.inherited,
        "global": setting.xml and setting.xml.is_global,
    }
    shown = re.match(r" \*(.*?)\*|", row[-1])[1] or ""
    assert set(re.findall(r"\w+", shown.lower())) == {mark for mark in marks if marks[mark]}


def test_the_keys_that_shape_the_tree_are_documented_too():
    quoted = {word.removeprefix("Q.") for word in re.findall(r"`([^`\n:]+)[^`\n]*`", MANUAL)}
    keys = {*ignored_keys.QUEUE_KEYS, *ignored_keys.CLUSTER_KEYS}
    assert (keys | yaml_keys.AT_TOP | yaml_keys.IN_QUEUE) - quoted == set()
