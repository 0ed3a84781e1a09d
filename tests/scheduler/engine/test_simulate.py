"""The scenarios, and the command that plays them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import audit, workloads
from ganger.errors import GangerError
from ganger_common.documents import load_documents
from ganger_scheduler.simulator import Simulation, load_scenario, parse_scenario, to_json

SCENARIOS = Path(__file__).parents[1] / "scenarios"
JOB = {"name": "j", "tasks": [{"resources": {"gpu": 1}}]}
NODES = [{"name": "n", "resources": {"gpu": 1}}]


def play(document):
    simulation = Simulation(parse_scenario(document))
    simulation.run()
    result = to_json(simulation)
    assert not list(audit.violations(document, result))
    return result["jobs"]


def within(want, got):
    if isinstance(want, dict):
        return all(within(value, got[key]) for key, value in want.items())
    return got is not None and want[0] <= got <= want[1] if isinstance(want, list) else want == got


def ganger(*arguments):
    command = [sys.executable, "-m", "ganger_cli", "simulate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("path", sorted(SCENARIOS.glob("*.yaml")), ids=lambda path: path.stem)
def test_scenario(path):
    (document,) = load_documents(path.read_text(), path.name)
    jobs = {name: audit.summary(job) for name, job in play(document).items()}
    for name, figures in document["expect"].items():
        assert within(figures, jobs[name]), (name, figures, jobs[name])
    for key, want in document.get("expect_total", {}).items():
        assert within(want, sum(job[key] for job in jobs.values()))


def test_a_reclaim_evicts_the_fewest_possible():
    document, score = workloads.reclaim(40)
    assert score(play(document)) == {"gang_started_at": 115, "evicted": 160, "fewest_possible": 160}


def test_the_command_prints_tables_or_json():
    path = SCENARIOS / "report-victim-jumps-back.yaml"
    lines = ganger(path).stdout.splitlines()
    assert lines[1].split()[:4] == ["a1", "root.a", "pending", "0/1"]
    assert lines[5].startswith("a1: ") and "it needs 1 task of vcores=4" in lines[5]
    assert lines[-3].split()[:3] == ["root.b", "2", "0"]
    assert lines[-1] == "After 16m40s: 2 running, 1 pending"
    (run,) = json.loads(ganger(path, "--json").stdout)["jobs"]["a1"]["runs"]
    assert (run["end"], run["ended_by"]) == (115, "evicted") and "job b2" in run["reason"]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    clean, messy = SCENARIOS / "preempt-drf.yaml", tmp_path / "messy.yaml"
    messy.write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n"))
    first, second = load_scenario(clean), load_scenario(messy)
    assert (first.config, first.nodes, first.events) == (second.config, second.nodes, second.events)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"submit": JOB | {"duraton": 5}}, r"events\[0\]\.submit\.duraton: .*duration"),
        ({"submit": JOB | {"min": 2}}, r"events\[0\]: min is 2"),
        ({"submit": JOB | {"limit": -1}}, r"submit\.limit: should be greater .* not -1"),
        ({"submit": {"name": "j"}}, r"submit\.tasks: this key is required"),
        ({"submit": JOB, "finish": "j"}, "exactly one of"),
        ({"finish": "j"}, "no job j has been submitted"),
        ({"remove_node": "m"}, "no node m"),
        ({"add_node": NODES[0]}, "node n already"),
        ({"resize": {"node": "n", "resources": {"gpu": 1.5}}}, "whole number of GPUs"),
    ],
)
def test_a_bad_scenario_is_refused_with_its_place_and_cause(event, message):
    with pytest.raises(GangerError, match=message):
        parse_scenario({"nodes": NODES, "events": [{"at": 0, **event}]})


@pytest.mark.parametrize(
    ("keys", "change", "message"),
    [
        ({"root.a.maximum-capcity": 50}, {}, "queues: root.a.maximum-capcity: .*maximum-capacity"),
        (
            {"root.aaa.maximum-capacity": 50},
            {},
            "aaa is not listed in root.queues; did you mean aa",
        ),
        ({}, {"root.a.stat": "STOPPED"}, r"events\[0\].reconfigure: root.a.stat: .*root.a.state"),
    ],
)
def test_a_misspelt_queue_key_in_a_scenario_is_refused(keys, change, message):
    queues = {"root.queues": "a,aa", "root.a.capacity": 100} | keys
    with pytest.raises(GangerError, match=message):
        parse_scenario(
            {"queues": queues, "nodes": NODES, "events": [{"at": 0, "reconfigure": change}]}
        )
