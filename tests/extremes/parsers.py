"""Feeds damaged text to each parser of our own. It may refuse, and may do nothing else."""

import contextlib
import io
import tempfile
from functools import cache
from pathlib import Path

from google.protobuf.message import DecodeError

from ganger import units
from ganger.config import ClientConfig
from ganger.errors import GangerError
from ganger.invitations import read_invitation, write_invitation
from ganger.jobs.slurm import refuse_batch_script
from ganger.v1.nodes_pb2 import TasksWanted
from ganger_cli.periods import read_period
from ganger_cli.planning.yarn_node_sizes import read_sizes
from ganger_common.access.message_size import weight_of
from ganger_common.documents import load_documents
from ganger_jobs.manifests.reader import SubmitOptions, read_manifests
from ganger_jobs.pods.expansion import escape, expand
from ganger_jobs.pods.shell.commands import find_scripts
from ganger_jobs.site import Site, read_site
from ganger_scheduler import queues
from ganger_scheduler.simulator.scenario import parse_scenario
from tests.cluster import REPOSITORY
from tests.extremes import values

SCRAPS = [
    *"\t\n\r\0 :-[]{}()<>&*!|'\"%#,;?=.$`\\\x85\u2028\ufeff²٣",
    *("---\n", "<<: ", "*a", "&a ", "!!set ", "\\ud800", "${", "$(", "<![CDATA[", "&#0;", "<<E\n"),
]
CONFIG = ClientConfig(scheduler="localhost:1", nodes="localhost:2", jobs="localhost:3", token="t")


@cache
def _sample(path):
    return (REPOSITORY / path).read_text()


def _in_a_file(read):
    def parse(text):
        with tempfile.NamedTemporaryFile(suffix=".xml") as file:
            Path(file.name).write_text(text)
            read(Path(file.name))

    return parse


def _queues(name):
    def parse(text):
        config = queues.from_text(text, name)
        assert queues.from_text(queues.to_yaml(config), "again.yaml") == config

    return parse


def _scenario(text):
    for document in load_documents(text, "scenario.yaml")[:1]:
        parse_scenario(document)


def _expansion(text):
    assert expand(escape(text), {"A": "$(A)"}) == text
    expand(text, {"A": "$(A)"})


def _message(text):
    """Nothing that is weighed and parses is larger than its weight says."""
    data = text.encode("latin-1", errors="replace")
    weight = weight_of(data, TasksWanted.DESCRIPTOR)
    with contextlib.suppress(DecodeError):
        assert weight >= len(data) + len(TasksWanted.FromString(data).tasks) * 100


@cache
def parsers():
    """By name: each with a text that it accepts."""
    tasks = TasksWanted(tasks=[{"id": "t", "containers": [{"env": {"A": "a"}}]}] * 50)
    script = "cd /a && X=1 python -u 'b c.py' \"$(d)\" 2>&1 | tee e; bash -c './f.sh'"
    return {
        "manifests": (
            lambda text: read_manifests([("a.yaml", text)], Site(), SubmitOptions(), to_run=False),
            _sample("tests/jobs/manifests/cases/everything.yaml"),
        ),
        "json": (lambda text: load_documents(text, "a.json"), '{"a": [1, 2.5, "\\u00e9", null]}'),
        "site": (lambda text: read_site(text, "a"), _sample("examples/from-kubeflow/site.yaml")),
        "queues": (_queues("a.yaml"), _sample("examples/queues/lab.yaml")),
        "hadoop": (_queues("a.xml"), _sample("examples/queues/capacity-scheduler.xml")),
        "sizes": (_in_a_file(read_sizes), _sample("examples/from-yarn/dynamic-resources.xml")),
        "scenario": (_scenario, _sample("tests/scheduler/scenarios/admission-lifetime.yaml")),
        "settings": (_in_a_file(ClientConfig.load), CONFIG.to_toml()),
        "invitation": (read_invitation, write_invitation(CONFIG)),
        "shell": (lambda text: find_scripts(["sh", "-c", text], "/"), script),
        "expansion": (_expansion, "a $(A) $$(A) $$ $(B)"),
        "batch": (lambda text: refuse_batch_script("a", text), "#!/bin/sh\n# SBATCH -N 2\ntrue\n"),
        "quantity": (units.parse_quantity, "1.5Gi"),
        "resources": (units.parse_resources, "vcores=8,memory=16Gi,gpu=0.5"),
        "duration": (units.parse_duration, "1h30m"),
        "long duration": (lambda text: units.parse_long_duration(text, "minutes"), "2-12:30:00"),
        "period": (lambda text: read_period(text, None), "2020-01-31 12:00"),
        "span": (lambda text: read_period(text, None), "7d"),
        "message": (_message, tasks.SerializeToString().decode("latin-1")),
    }


def damaged(rng, text):
    for _ in range(rng.choice((1, 1, 2, 4))):
        start, roll = rng.randrange(len(text) + 1), rng.random()
        end = start + rng.choice((0, 0, 1, 2, 5, 40))
        if roll < 0.45:
            new = rng.choice(SCRAPS) * rng.choice((1, 1, 1, 2, 70, 3000))
        elif roll < 0.6:
            new = text[start:end] * rng.choice((0, 2, 300))
        elif roll < 0.8:
            new = str(rng.choice((values.integer, values.number))(rng))
        else:
            new = values.text(rng, 20_000)
        text = text[:start] + new + text[end:]
    return text


def fuzz(rng, name=None):
    """Return whether the damaged text was accepted."""
    name = name or rng.choice(list(parsers()))
    parse, sample = parsers()[name]
    text = damaged(rng, sample)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            parse(text)
    except GangerError as error:
        error.message.encode()
        return False
    except Exception as error:
        error.add_note(f"the parser of {name} was given {text!r:.3000}")
        raise
    return True
