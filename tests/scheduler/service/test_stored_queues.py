"""A queue file that format 2 of the database stored, when YAML was read leniently."""

from dataclasses import replace

import pytest

from ganger_common.core.interface import Outbox
from ganger_common.storage.store import open_store
from ganger_scheduler.core.configuration import stored_config
from ganger_scheduler.core.storage.tables import QUEUE_FILE, SCHEMA
from tests.scheduler.queues.configs import TWO, flat, from_yaml, xml

LENIENT = """\ufeff# Ours\r
Preemption: {graze: 1, grace: 30, lazy: }
capacity: 5
partitions: {p: {exclusive: no, colour: red}}
queues:
  open:
    submit: "*"
    capacity: 0.5
    queues: {inner: {submit: [ann], queue_ordering: utilization}, weight: 100}
  private:
    submitters: [ann]
    admins:
    preemptable: false
    Min-User-Limit: 0.25
    max_coordinator_share: "1"
    max_lifetime: 90
    min_run_time: 1.5
    max_allocation: {Memory: 512, gpu: 1}
    maximum: "[memory=64,gpu=2]"
    partitions: {p: 1, q: {maxium: 5}}
"""
MEANT = """
preemption: {grace: 30s}
partitions: {p: {exclusive: false}}
queues:
  open: {submit: "*", capacity: 0.5%, queues: {inner: , weight: {capacity: 100%}}}
  private:
    min_user_limit: 0.25%
    max_coordinator_share: 1%
    max_lifetime: 90s
    min_run_time: 1.5s
    max_allocation: {memory: 512Mi, gpu: 1}
    maximum: {memory: 64Mi, gpu: 2}
    partitions: {p: 1%, q: }
"""


async def upgraded(tmp_path, *row):
    path = tmp_path / "scheduler.db"
    async with open_store(path, replace(SCHEMA, migrations=SCHEMA.migrations[:2])) as store:
        await store.commit({QUEUE_FILE: {1: (1, *row)}})
    async with open_store(path, SCHEMA) as store:
        stored = await store.load()
    [(_, _, text, _)] = stored.rows(QUEUE_FILE)
    return stored_config(stored, Outbox())[0], text


async def test_it_keeps_its_meaning_and_its_words(tmp_path):
    config, text = await upgraded(tmp_path, "teams.yaml", LENIENT, None)
    assert config == from_yaml(text) == from_yaml(MEANT)
    assert "#     submitters: [ann]\n" in text


async def test_xml_keys_that_were_ignored_stay_so_until_the_next_apply(tmp_path):
    written = xml(f"{TWO}; root.a.auto-create-child-queue.enabled=true; mapping-rule-format=odd")
    assert await upgraded(tmp_path, "c.xml", written, None) == (flat(TWO), written)


async def test_what_is_in_force_beside_an_xml_file_is_upgraded_too(tmp_path):
    in_force = "submit: '*'\nqueues: {a: {submit: [ann], state: stopped}}"
    config, text = await upgraded(tmp_path, "c.xml", xml(TWO), in_force)
    assert (config, text) == (from_yaml("queues: {a: {state: stopped}}"), xml(TWO))


@pytest.mark.parametrize(
    ("name", "text", "meant"),
    [("q.yaml", f"# Ours\n{MEANT}", from_yaml(MEANT)), ("c.xml", xml(TWO), flat(TWO))],
    ids=["yaml", "xml"],
)
async def test_a_sound_file_is_left_alone(tmp_path, name, text, meant):
    assert await upgraded(tmp_path, name, text, None) == (meant, text)
