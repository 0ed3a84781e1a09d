"""Updates on a real cluster."""

import getpass
import time

import pytest

import ganger
from ganger.v1.job_pb2 import JOB_STATE_RUNNING
from tests.cluster import LocalCluster, until
from tests.day.test_control_rerun import refused

QUEUES = """
queues:
  default: {capacity: 50%, max_job_priority: 10}
  short: {capacity: 25%, default_lifetime: 3s, max_lifetime: 1h}
  other: {capacity: 25%}
"""
SLEEP = ("sleep", "600")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("update")
    (folder / "queues.yaml").write_text(QUEUES)
    cluster = LocalCluster(folder / "cluster", queues=folder / "queues.yaml").start()
    yield cluster
    cluster.stop()


@pytest.fixture
def cluster(shared):
    yield shared
    for job in shared.client.list_jobs():
        shared.client.delete(job, force=True)
    until(lambda: not any(node.tenants for node in shared.client.list_nodes()))


def running(cluster, job):
    return cluster.until_job(job, lambda now: now.state == JOB_STATE_RUNNING)


def test_new_limits_hold_in_both_services_and_through_restarts(cluster):
    client = cluster.client
    manifest = ganger.command_job(SLEEP)
    manifest["spec"].setdefault("runPolicy", {})["activeDeadlineSeconds"] = 3
    jobs = [
        cluster.submit_command(*SLEEP, submit={"time_limit": 3}),
        cluster.submit_command(*SLEEP, submit={"queue": "short"}),
        client.submit(manifest).jobs[0],
    ]
    for job in jobs:
        client.update(running(cluster, job), time_limit="30m", priority=3)
    shortened = running(cluster, cluster.submit_command(*SLEEP, submit={"time_limit": "1h"}))
    client.update(shortened, time_limit=4)
    cluster.restart("jobs")
    cluster.restart("scheduler")
    assert "time limit of 4s" in client.wait(shortened, 60).conditions[-1].message
    for job in map(client.get, jobs):
        assert (job.state, job.priority, len(job.replicas[0].attempts)) == (JOB_STATE_RUNNING, 3, 1)
        assert job.limit_time == pytest.approx(time.time() + 1800, abs=120)
    assert "30m (29m" in cluster.ganger("get", jobs[0].name).stdout
    [event] = [each.message for each in client.events(jobs[0]) if each.reason == "Updated"]
    assert event.endswith("its priority from 0 to 3, its time limit from 3s to 30m")


def test_a_refusal_changes_nothing(cluster):
    client = cluster.client
    job = running(
        cluster, cluster.submit_command(*SLEEP, submit={"queue": "short", "time_limit": 600})
    )
    refused("NOT_ADMITTED", "maximum lifetime", client.update, job, priority=1, time_limit="2h")
    refused("WRONG_STATE", "suspend it first", client.update, job, priority=1, queue="other")
    refused("WRONG_STATE", "would end it", client.update, job, priority=1, time_limit=0.001)
    refused("INVALID_ARGUMENT", "what to change", client.update, job)
    assert client.get(job) == job
    client.suspend(job)
    refused("NOT_ADMITTED", "no queue", client.update, job, queue="nowhere")
    done = cluster.ganger("update", job.name, "--queue", "default", "--priority", 99)
    assert "cut to 10" in done.stderr and "queue root.default, priority 10" in done.stdout
    client.resume(job)
    assert running(cluster, job).queue == "root.default"


def test_a_job_that_moves_keeps_its_age(cluster):
    client, whole = cluster.client, {"replicas": 2, "resources": {"gpu": 4}}
    other = {"submit": {"queue": "other"}}
    holder = running(cluster, cluster.submit_command(*SLEEP, **whole, **other))
    older = cluster.submit_command(
        *SLEEP, replicas=2, resources={"gpu": 4}, submit={"queue": "short", "time_limit": 600}
    )
    newer = cluster.submit_command(*SLEEP, **whole, **other)
    assert client.update(older, queue="other").job.queue == "root.other"
    until(lambda: [each.name for each in client.explain(newer).ahead] == [older.name])
    client.update(newer, priority=1)
    until(lambda: [each.name for each in client.explain(older).ahead] == [newer.name])
    client.cancel(holder, force=True)
    running(cluster, newer)


def test_only_an_admin_extends_a_backfilled_job_past_the_reservation(cluster):
    node = {"resources": {"gpu": 4}}
    first = running(cluster, cluster.submit_command(*SLEEP, **node, submit={"time_limit": "1h"}))
    gang = cluster.submit_command(*SLEEP, **node, replicas=2)
    until(lambda: cluster.client.explain(gang).HasField("start_time"))
    filler = running(cluster, cluster.submit_command(*SLEEP, **node, submit={"time_limit": "9m"}))
    with ganger.Client(cluster.config_for(getpass.getuser())) as owner:
        owner.update(filler, time_limit="50m")
        refused(
            "NOT_ADMITTED", f"in front of .* {gang.name}", owner.update, filler, time_limit="2h"
        )
        owner.update(first, time_limit="3h")
        owner.update(filler, time_limit="2h")
    assert cluster.client.update(filler, time_limit="4h").job.time_limit_seconds == 4 * 3600


def test_an_update_reaches_an_arrays_members(cluster):
    client = cluster.client
    array = cluster.submit_command(*SLEEP, submit={"array": "0-2%1"})
    first = running(cluster, f"{array.name}-0")
    client.update(f"{array.name}-2", priority=7)
    answer = client.update(array, queue="other", time_limit="1h")
    assert "stay in their queue: 1" in answer.warnings[0]
    terms = [
        (each.queue, each.priority, each.time_limit_seconds)
        for each in client.list_jobs(array=array)
    ]
    assert terms == [("root.default", 0, 3600), ("root.other", 0, 3600), ("root.other", 7, 3600)]
    client.cancel(first, force=True)
    assert running(cluster, f"{array.name}-1").queue == "root.other"
