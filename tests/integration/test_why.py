"""`ganger why` from end to end, and that no reason lacks its test or its docs."""

import json
import re
import time
from datetime import datetime

import pytest

import ganger
from ganger_scheduler.engine.state.obstacles import Why
from tests.cluster import NODE_SIZE, REPOSITORY, unique
from tests.operations.head import command

WORDING_TESTS = [
    "scheduler/engine/test_explain.py",
    "scheduler/service/test_explanations.py",
    "jobs/reconciler/test_explanations.py",
    "jobs/reconciler/test_arrays.py",
    "jobs/reconciler/test_dependencies.py",
    "operations/test_outages.py",
]


@pytest.fixture(autouse=True)
def _configured(cluster, monkeypatch):
    monkeypatch.setenv("GANGER_CONFIG", str(cluster.config_path))


def fill(cluster, time_limit):
    resources, submit = {"gpu": NODE_SIZE["gpu"]}, {"time_limit": time_limit}
    return cluster.submit_command("sleep", 600, replicas=2, resources=resources, submit=submit)


def test_every_reason_is_documented_and_has_a_test_of_its_wording():
    sources = "".join(path.read_text() for path in (REPOSITORY / "services").rglob("*.py"))
    reasons = {*Why, *re.findall(r'Explanation\(\s*reason="(\w+)"', sources)}
    page = (REPOSITORY / "docs/why.md").read_text()
    assert set(re.findall(r"^\| `([A-Z_]+)` \|", page, re.MULTILINE)) == reasons
    tests = "".join((REPOSITORY / "tests" / name).read_text() for name in WORDING_TESTS)
    assert reasons <= set(re.findall(r'(?:Why\.|")([A-Z_]+)"?,', tests))


def test_why_names_who_is_ahead_and_whom_it_waits_for(cluster):
    first = fill(cluster, 3600)
    cluster.until_job(first, lambda job: job.replica_statuses["Worker"].active == 2)
    second, third = fill(cluster, 1800), fill(cluster, None)
    whose = f"({first.user}, root.default)"
    said = command("why", third.name).stdout
    assert re.match(rf"{third.name}, submitted \d+s ago, is Pending in root.default: NO_ROOM", said)
    assert "\n            of 2 nodes: 2 with no gpu free\n" in said
    assert f"\nAhead:      {second.name} {whose}\n" in said
    assert f"\nWaits for:  {first.name} {whose}, ends within " in said
    assert re.search(r"\nExpected:   [-\d: ]+, in about 1h(29|30)m, if jobs run to their", said)

    why = json.loads(command("why", third.name, "--json").stdout)
    start = datetime.fromisoformat(why["start_time"]).timestamp()
    assert start == pytest.approx(time.time() + 5400, abs=60)
    assert (why["nodes"], why["ahead_count"], why["limit"]) == ({"short of gpu": 2}, 1, None)
    assert "is not waiting: it is running on node-" in command("why", first.name).stdout


def test_a_gang_larger_than_the_cluster_is_told_at_submission(cluster, tmp_path):
    job = ganger.command_job(["true"], name=unique(), replicas=3, resources={"gpu": 4})
    (tmp_path / "job.json").write_text(json.dumps(job))
    warning = command("submit", tmp_path / "job.json", "--dry-run").stderr
    assert "gpu=4 at once, and even idle the nodes would hold 2. To start it, ask for" in warning
