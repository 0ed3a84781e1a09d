"""A damaged manifest is refused cleanly, or else is good for all that comes after."""

import json
import os
import random

import pytest

from ganger.errors import GangerError
from ganger_common.documents import load_documents
from ganger_jobs.frameworks import FRAMEWORKS, framework_of
from ganger_jobs.manifests.rendering import render_job
from ganger_jobs.model.stored import dump_spec, load_spec
from ganger_jobs.runtimes import task_builder
from tests.jobs.manifests.builders import CASES, manifest, placements, read_all

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
TEXT = (CASES / "everything.yaml").read_text()
OTHER_KINDS = [
    manifest(kind, dict.fromkeys(each.types[-2:], 1)) for kind, each in FRAMEWORKS.items()
]
VALUES = [
    *(
        None,
        True,
        False,
        0,
        -1,
        1,
        3,
        2**31,
        10**40,
        0.5,
        1e300,
        1e-300,
        [],
        {},
        [None],
        [[]],
        [{}],
    ),
    *("", " ", "0", "²", "1e99", "9Ei", "a\0b", "$(", "$(A)", "../..", "/", "é😀", "x" * 5000),
    *("Worker", "Master", "Always", "ranker-ps-0", "tuner--worker-0", {"name": "x"}, {"": ""}),
]
SCRAPS = [
    *"\t\n\r\0 :-[]{}&*!|>'\"%#,?\\\x85\u2028",
    "---\n",
    "<<: ",
    "*template",
    "!!set ",
    "\\ud800",
]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged_values(rng, documents):
    documents = json.loads(json.dumps(documents))
    every = list(places(documents))
    owner, key = rng.choice(every)
    other, other_key = rng.choice(every)
    roll = rng.random()
    if roll < 0.15:
        del owner[key]
    elif roll < 0.3 and isinstance(owner, dict):
        owner[str(rng.choice([other_key, *VALUES]))] = owner.pop(key)
    else:
        owner[key] = json.loads(json.dumps(other[other_key] if roll < 0.45 else rng.choice(VALUES)))
    return json.dumps(documents)


def damaged_text(rng):
    start = rng.randrange(len(TEXT))
    return TEXT[:start] + rng.choice(SCRAPS) + TEXT[start + rng.choice([0, 1, 20]) :]


def survives(text, to_run):
    try:
        manifests = read_all(text, to_run=to_run)
    except GangerError as error:
        assert "job.yaml" in error.message and len(error.message.encode()) < 6000
        return False
    for spec, document, warnings, *_ in manifests:
        json.dumps(
            [document, warnings, render_job(spec)], allow_nan=False, ensure_ascii=False
        ).encode()
        if to_run:
            assert load_spec(dump_spec(spec)) == spec
            assert 0 < spec.minimum <= sum(request.count for request in spec.resource_requests())
            framework = framework_of(spec.named(spec.name or f"{spec.generate_name}abcde"))
            builder = task_builder(framework, "uid", placements(spec))
            for replica in spec.replicas:
                assert framework.peers(replica) <= set(spec.replicas)
                assert all(each.command[0] for each in builder.build(replica, 0).containers)
    return True


@pytest.mark.parametrize("damage", ["values", "kinds", "text"])
def test_damage_is_refused_cleanly_or_harmless(damage):
    rng, documents = random.Random(damage), load_documents(TEXT, "job.yaml")
    make = {
        "values": lambda: damaged_values(rng, documents),
        "kinds": lambda: damaged_values(rng, [rng.choice(OTHER_KINDS)]),
        "text": lambda: damaged_text(rng),
    }[damage]
    assert {survives(make(), to_run=rng.random() < 0.7) for _ in range(ROUNDS)} == {True, False}
