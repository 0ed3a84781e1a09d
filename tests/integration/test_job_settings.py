"""Jobs on a cluster with queues, a site file and settings of its own."""

import os
import signal
from contextlib import ExitStack

import pytest

import ganger
from ganger import GangerError, Reason
from ganger.jobs.status import state_name
from tests.cluster import LocalCluster, unique, until
from tests.integration.job_checks import FOREVER, attempts, by_index, log, settled, submit, wait_for
from tests.jobs.reconciler.manifests import manifest, replicas

QUEUES = """
queues:
  default: {}
  vision: {submit: {users: [alice]}, admins: {users: [carol]}}
  closed: {state: stopped}
"""


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("settings")
    (directory / "queues.yaml").write_text(QUEUES)
    settings = {"jobs": {"evaluator_wait_seconds": 1.5, "finished_jobs_kept": 4}}
    own = LocalCluster(
        directory / "cluster", 1, queues=directory / "queues.yaml", settings=settings
    )
    yield own.start()
    own.stop()


@pytest.fixture
def client_of(own_cluster):
    with ExitStack() as stack:
        yield lambda user: stack.enter_context(ganger.Client(own_cluster.config_for(user)))


def idle(queue, name=None):
    policy = {"suspend": True, "schedulingPolicy": {"queue": queue}}
    return manifest("TFJob", name or unique(), run_policy=policy, Worker=replicas())


def refusal(call):
    with pytest.raises(GangerError) as raised:
        call()
    return raised.value.reason


@pytest.mark.parametrize(
    ("queue", "reason"),
    [("vision", Reason.FORBIDDEN), ("closed", Reason.NOT_ADMITTED), ("nil", Reason.NOT_ADMITTED)],
)
def test_one_job_that_its_queue_refuses_refuses_the_batch(client_of, queue, reason):
    bob = client_of("bob")
    assert refusal(lambda: bob.submit(idle("default"), idle(queue))) is reason
    assert not bob.list_jobs(user="bob")


def test_a_stranger_sees_how_a_job_fares_and_no_more(client_of):
    bob, [job] = client_of("bob"), client_of("alice").submit(idle("vision")).jobs
    seen = bob.get(job.name)
    assert (seen.user, seen.queue, seen.manifest) == ("alice", "root.vision", "")
    assert bob.explain(job).reason == "SUSPENDED"
    calls = [
        lambda: bob.events(job),
        lambda: list(bob.read_log(job, "worker-0")),
        lambda: list(bob.exec(job, ["true"])),
        lambda: bob.suspend(job),
        lambda: bob.resume(job),
        lambda: bob.delete(job),
        lambda: bob.cancel(job),
        lambda: bob.submit(idle("default", job.name), replace=True),
    ]
    assert [refusal(call) for call in calls] == [Reason.FORBIDDEN] * len(calls)


@pytest.mark.parametrize("user", ["alice", "carol"], ids=["owner", "queue admin"])
def test_its_owner_and_its_queues_admins_control_a_job(own_cluster, client_of, user):
    client, [job] = client_of(user), client_of("alice").submit(idle("vision")).jobs
    assert client.get(job).manifest
    assert [event.reason for event in client.events(job)] == ["Created", "Suspended"]
    assert state_name(client.delete(job)) == "Deleted"
    elsewhere = submit(own_cluster, idle("default"))
    assert refusal(lambda: client.delete(elsewhere)) is Reason.FORBIDDEN


def test_a_queues_admin_runs_no_command_under_a_users_account(client_of):
    [job] = client_of("alice").submit(idle("vision")).jobs
    assert refusal(lambda: list(client_of("carol").exec(job, ["true"]))) is Reason.FORBIDDEN
    assert refusal(lambda: list(client_of("alice").exec(job, ["true"]))) is Reason.WRONG_STATE
    client_of("alice").delete(job)


def test_an_evaluator_may_finish_after_the_chief_but_not_for_ever(own_cluster, tmp_path):
    script = by_index(f"{wait_for(tmp_path / 'go')}; echo scored", FOREVER)
    policy = {"cleanPodPolicy": "All"}
    groups = {"Chief": replicas(), "Evaluator": replicas(2, script)}
    job = submit(own_cluster, manifest("TFJob", unique(), run_policy=policy, **groups))
    assert state_name(own_cluster.client.wait(job)) == "Succeeded"
    (tmp_path / "go").touch()
    job = settled(own_cluster, job)
    assert log(own_cluster, job, "evaluator-0") == "scored\n"
    endless = attempts(job)["evaluator-1"][0].status
    assert endless.HasField("stop") and endless.end_time >= job.completion_time + 1.5


def test_a_change_to_the_site_file_counts_from_the_next_submission(own_cluster):
    site = own_cluster.directory / "site.yaml"
    try:
        for word in ("one", "two"):
            site.write_text(f"env: {{WORD: {word}}}\n")
            job = settled(own_cluster, own_cluster.submit_command("printenv", "WORD"))
            assert own_cluster.log(job) == f"{word}\n"
        site.write_text("env: [\n")
        with pytest.raises(GangerError, match=r"site\.yaml"):
            own_cluster.submit_command("true")
    finally:
        site.unlink()


def test_only_the_latest_finished_jobs_are_kept(own_cluster):
    client, unfinished = own_cluster.client, submit(own_cluster, idle("default"))
    oldest = settled(own_cluster, own_cluster.submit_command("true"))
    later = client.submit(*(ganger.command_job(["true"]) for _ in range(4))).jobs
    list(client.watch(*later))
    until(lambda: oldest.uid not in {job.uid for job in client.list_jobs()})
    assert {job.uid for job in client.list_jobs()} >= {job.uid for job in [unfinished, *later]}


def test_without_the_scheduler_a_job_is_accepted_and_judged_later(own_cluster):
    scheduler = own_cluster.pid("scheduler")
    os.kill(scheduler, signal.SIGSTOP)
    try:
        answer = own_cluster.client.submit(ganger.command_job(["true"]), queue="closed")
    finally:
        os.kill(scheduler, signal.SIGCONT)
    assert "the scheduler does not answer" in answer.warnings[-1]
    job = settled(own_cluster, answer.jobs[0])
    assert state_name(job) == "Failed" and "closed" in job.conditions[-1].message
