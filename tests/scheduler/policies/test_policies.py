"""Adds a policy of each kind as CONTRIBUTING.md says: one new file, and one line."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ganger_scheduler

HERE = Path(__file__).parent
ONE_GPU = [{"resources": {"gpu": 1}}]


@pytest.fixture
def package(tmp_path):
    source = Path(ganger_scheduler.__file__).parent
    return shutil.copytree(source, tmp_path / "source" / source.name)


def add(package, file, folder, line_pattern, new_line):
    shutil.copy(HERE / file, package / "engine" / folder)
    text, count = re.subn(f"(?m)^{line_pattern}$", new_line, (package / "policies.py").read_text())
    assert count == 1
    (package / "policies.py").write_text(text)


def simulate(package, nodes, jobs, queues="queues: [default]"):
    """The runs of each job. `jobs` has the time and the keys of each submission."""
    events = [
        {"at": at, "submit": {"tasks": ONE_GPU, "queue": "default"} | job} for at, job in jobs
    ]
    scenario, queue_file = package.parent / "scenario.json", package.parent / "queues.yaml"
    scenario.write_text(json.dumps({"nodes": nodes, "events": events, "until": 1000}))
    queue_file.write_text(queues)
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "ganger_cli",
            "simulate",
            scenario,
            "--queues",
            queue_file,
            "--json",
        ],
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return {name: job["runs"] for name, job in json.loads(done.stdout)["jobs"].items()}


def test_a_job_ordering(package):
    nodes = [{"name": "n", "resources": {"gpu": 1}}]
    limits = {"first": 10, "long": 100, "short": 20}
    jobs = [(at, {"name": name, "limit": limits[name]}) for at, name in enumerate(limits)]
    assert simulate(package, nodes, jobs)["short"][0]["start"] == 110
    line = '    "shortest": "ganger_scheduler.engine.ordering.shortest_first:ShortestFirst",'
    add(package, "shortest_first.py", "ordering", "(JOB_ORDERINGS = {)", rf"\1\n{line}")
    runs = simulate(package, nodes, jobs, "queues: {default: {ordering: shortest}}")
    assert (runs["short"][0]["start"], runs["long"][0]["start"]) == (10, 30)


def test_a_node_scorer(package):
    nodes = [
        {"name": name, "resources": {"gpu": 1}, "labels": {"heat": heat}}
        for name, heat in (("hot", "80"), ("cool", "30"), ("warm", "50"))
    ]
    jobs = [(0, {"name": "a"}), (1, {"name": "b"})]
    assert simulate(package, nodes, jobs)["a"][0]["node"] == "hot"
    line = 'NODE_SCORER = "ganger_scheduler.engine.placement.coolest_node:CoolestNode"'
    add(package, "coolest_node.py", "placement", "NODE_SCORER = .*", line)
    assert [runs[0]["node"] for runs in simulate(package, nodes, jobs).values()] == ["cool", "warm"]


def test_a_device_picker_serves_plain_starts_mixed_gangs_and_preemptions(package):
    nodes = [{"name": "n", "resources": {"gpu": 8, "vcores": 4}}]
    mixed = [{"resources": {"gpu": 2}}, *ONE_GPU]
    jobs = [
        (0, {"name": "plain", "queue": "a"}),
        (1, {"name": "mixed", "queue": "a", "tasks": mixed, "gang": True}),
        (2, {"name": "victim", "queue": "b", "tasks": [{"resources": {"gpu": 4}}]}),
        (3, {"name": "claimant", "queue": "a"}),
    ]
    queues = "queues: {a: 75%, b: 25%}"

    def gpus():
        runs = simulate(package, nodes, jobs, queues)
        assert runs.pop("victim")[0]["ended_by"] == "evicted"
        return [sorted(gpu for run in each for gpu in run["gpus"]) for each in runs.values()]

    assert gpus() == [[0], [1, 2, 3], [4]]
    line = 'DEVICE_PICKER = "ganger_scheduler.engine.placement.last_gpus:pick_last"'
    add(package, "last_gpus.py", "placement", "DEVICE_PICKER = .*", line)
    assert gpus() == [[7], [4, 5, 6], [3]]
