"""Faults that people have reported of Kubeflow's operator, and what happens here instead.

The evaluator's wait is in test_job_settings.py, and torchrun in tests/system/test_job_torchrun.py.
"""

import os
import signal
import time

import pytest

from ganger import GangerError, Reason
from ganger.jobs.status import state_name
from tests.cluster import NODE_SIZE, alive, unique, until
from tests.integration.job_checks import (
    FOREVER,
    active,
    attempts,
    by_index,
    conditions,
    count_active,
    log,
    outcome,
    printed_pid,
    rooms,
    settled,
    starts,
    submit,
    wait_for,
)
from tests.jobs.reconciler.manifests import manifest, replicas

KILLABLE_ONCE = f'echo $$; [ "$GANGER_ATTEMPT" != 0 ] || {FOREVER}'
ALL_GPUS = NODE_SIZE["gpu"]


def job_of(kind, **options):
    return manifest(kind, unique(), **options)


def test_exit_code_retries_stop_at_the_backoff_limit(cluster):
    workers = replicas(1, "exit 137", "ExitCode")
    job = submit(cluster, job_of("PyTorchJob", run_policy={"backoffLimit": 2}, Worker=workers))
    job = settled(cluster, job)
    assert (outcome(job), starts(job)) == (("Failed", 2), {"worker-0": 3})
    first, second, third = (attempt.status for attempt in attempts(job)["worker-0"])
    assert second.start_time - first.end_time >= 1
    assert third.start_time - second.end_time >= 2


def test_a_permanent_exit_code_fails_the_job_with_a_completion_time(cluster):
    job = submit(cluster, job_of("PyTorchJob", Master=replicas(1, "exit 1", "ExitCode")))
    job = settled(cluster, job)
    assert (outcome(job), starts(job)) == (("Failed", 0), {"master-0": 1})
    assert job.completion_time >= job.start_time > 0
    assert conditions(job) == {"Created": True, "Running": False, "Failed": True}


def test_a_killed_evaluator_restarts_under_its_name_and_the_job_succeeds(cluster, tmp_path):
    script = f"{KILLABLE_ONCE}; echo $GANGER_REPLICA; touch {tmp_path}/scored"
    groups = {
        "Chief": replicas(1, wait_for(tmp_path / "scored")),
        "Evaluator": replicas(1, script, "ExitCode"),
    }
    job = submit(cluster, job_of("TFJob", **groups))
    os.kill(printed_pid(cluster, job, "evaluator-0"), signal.SIGKILL)
    job = settled(cluster, job)
    assert (outcome(job), starts(job)) == (("Succeeded", 1), {"chief-0": 1, "evaluator-0": 2})
    assert attempts(job)["evaluator-0"][0].status.exit_code == 137
    assert log(cluster, job, "evaluator-0").split()[1] == f"{job.name}-evaluator-0"


def test_an_evicted_worker_is_replaced_and_spends_no_retry(cluster, tmp_path):
    script = f"trap 'exit 0' TERM; echo $$; {wait_for(tmp_path / 'end')}"
    groups = {"PS": replicas(1, FOREVER, "OnFailure"), "Worker": replicas(2, script, "OnFailure")}
    job = submit(cluster, job_of("TFJob", run_policy={"backoffLimit": 0}, **groups))
    printed_pid(cluster, job, "worker-0")
    node = attempts(active(cluster, job, 3))["worker-0"][0].status.node
    cluster.client.drain_nodes([node], reason="new fans", deadline=0)
    try:
        moved = cluster.until_job(job, lambda j: count_active(j) == 3 and starts(j)["worker-0"] > 1)
    finally:
        cluster.client.undrain_nodes([node])
    assert attempts(moved)["worker-0"][-1].status.node != node
    (tmp_path / "end").touch()
    assert outcome(settled(cluster, job)) == ("Succeeded", 0)
    assert any(e.reason == "Evicted" and node in e.message for e in cluster.client.events(job))


def test_killing_one_rank_restarts_all_together_for_one_retry(cluster, tmp_path):
    # As in an all-reduce, the others exit with an error as soon as the victim is gone.
    gone = f"{wait_for(tmp_path / 'held')}; flock {tmp_path}/lock true"
    peer = f'[ "$GANGER_ATTEMPT" != 0 ] || {{ {gone}; exit 1; }}'
    holder = f"exec 9>{tmp_path}/lock; flock 9; touch {tmp_path}/held; {KILLABLE_ONCE}"
    script = f'if [ "$RANK" = 2 ]; then {holder}; else {peer}; fi'
    groups = {"Master": replicas(1, script), "Worker": replicas(3, script)}
    job = submit(cluster, job_of("PyTorchJob", run_policy={"backoffLimit": 1}, **groups))
    active(cluster, job, 4)
    os.kill(printed_pid(cluster, job, "worker-1"), signal.SIGKILL)
    job = settled(cluster, job)
    assert (outcome(job), set(starts(job).values())) == (("Succeeded", 1), {2})


def test_a_failed_job_stops_its_other_replicas_and_keeps_their_logs(cluster, tmp_path):
    stubborn = {"terminationGracePeriodSeconds": 1}
    groups = {
        "Master": replicas(1, f"trap '' TERM; echo $$; {FOREVER}", "Never", pod=stubborn),
        "Worker": replicas(1, f"{wait_for(tmp_path / 'fail')}; exit 3", "Never"),
    }
    job = submit(cluster, job_of("PyTorchJob", **groups))
    master = printed_pid(cluster, job, "master-0")
    (tmp_path / "fail").touch()
    job = settled(cluster, job)
    assert job.conditions[-1].message == f"{job.name}-worker-0 exited with code 3"
    assert (state_name(job), alive(master), count_active(job)) == ("Failed", False, 0)
    until(lambda: not rooms(cluster), "the room to be free")
    assert log(cluster, job, "master-0") == f"{master}\n"


@pytest.mark.parametrize("policy", ["", "AllWorkers"])
def test_worker_0_ends_a_job_without_a_chief_unless_all_workers_must(cluster, tmp_path, policy):
    script = by_index("true", wait_for(tmp_path / "end"))
    job = submit(
        cluster, job_of("TFJob", spec={"successPolicy": policy}, Worker=replicas(2, script))
    )
    if policy:
        counts = {"active": 1, "succeeded": 1}
        job = cluster.until_job(job, lambda found: _counts(found, "Worker") == counts)
        assert state_name(job) == "Running"
    else:
        cluster.until_job(job, lambda found: state_name(found) == "Succeeded" and found.finishing)
    (tmp_path / "end").touch()
    assert outcome(settled(cluster, job)) == ("Succeeded", 0)


def _counts(job, kind):
    return {field.name: count for field, count in job.replica_statuses[kind].ListFields()}


def test_an_endless_second_container_is_stopped_when_the_main_one_succeeds(cluster, tmp_path):
    script = f"echo $$$$ > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; {FOREVER}"
    proxy = {"name": "proxy", "image": "none", "command": ["sh", "-c", script]}
    workers = replicas(1, wait_for(tmp_path / "pid"), pod={"containers": [proxy]})
    job = settled(cluster, submit(cluster, job_of("TFJob", Worker=workers)))
    assert outcome(job) == ("Succeeded", 0)
    assert not alive(int((tmp_path / "pid").read_text()))


def test_a_recorded_success_is_never_run_again(cluster, tmp_path):
    script = by_index(f"echo ran >> {tmp_path}/runs", wait_for(tmp_path / "end"))
    options = {"spec": {"successPolicy": "AllWorkers"}, "Worker": replicas(2, script, "OnFailure")}
    job = submit(cluster, job_of("TFJob", **options))
    cluster.until_job(job, lambda j: _counts(j, "Worker") == {"active": 1, "succeeded": 1})
    cluster.restart("jobs")
    (tmp_path / "end").touch()
    job = settled(cluster, job)
    assert (outcome(job), starts(job)) == (("Succeeded", 0), {"worker-0": 1, "worker-1": 1})
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_quiet_job_fails_at_its_deadline(cluster):
    policy = {"activeDeadlineSeconds": 2}
    job = submit(
        cluster, job_of("JAXJob", run_policy=policy, Worker=replicas(1, f"echo $$; {FOREVER}"))
    )
    job = settled(cluster, job)
    assert state_name(job) == "Failed" and "deadline" in job.conditions[-1].message
    assert 2 <= job.completion_time - job.start_time < 10
    assert not alive(printed_pid(cluster, job, "worker-0"))


def test_a_finished_job_is_deleted_when_its_ttl_is_up(cluster):
    policy = {"ttlSecondsAfterFinished": 2}
    job = settled(cluster, submit(cluster, job_of("TFJob", run_policy=policy, Worker=replicas())))
    until(lambda: job.uid not in [each.uid for each in cluster.client.list_jobs()], timeout=10)
    assert time.time() >= job.completion_time + 2
    with pytest.raises(GangerError, match="no job named"):
        cluster.client.get(job.name)
    assert cluster.client.wait(job.name).conditions[-1].type == "Succeeded"


def test_logs_and_exit_codes_outlast_a_backoff_failure(cluster, tmp_path):
    script = by_index(
        f"echo waiting; touch {tmp_path}/up; {FOREVER}",
        f"{wait_for(tmp_path / 'up')}; echo broken; exit 9",
    )
    policy = {"backoffLimit": 0, "cleanPodPolicy": "None"}
    job = submit(
        cluster, job_of("TFJob", run_policy=policy, Worker=replicas(2, script, "OnFailure"))
    )
    settled(cluster, job)
    job = cluster.client.get(job.name)
    assert "backoff limit" in job.conditions[-1].message
    assert [log(cluster, job, name) for name in attempts(job)] == ["waiting\n", "broken\n"]
    assert [runs[0].status.exit_code for runs in attempts(job).values()] == [143, 9]


def test_a_suspended_job_makes_way_outlives_its_ttl_and_resumes(cluster, tmp_path):
    workers = replicas(2, wait_for(tmp_path / "end"), gpus=ALL_GPUS)
    job = submit(
        cluster, job_of("TFJob", run_policy={"ttlSecondsAfterFinished": 0}, Worker=workers)
    )
    active(cluster, job, 2)
    behind = submit(cluster, job_of("TFJob", Worker=replicas(gpus=1)))
    suspended = cluster.client.suspend(job)
    assert conditions(suspended) == {"Created": True, "Running": False, "Suspended": True}
    assert count_active(suspended) == 0
    assert outcome(settled(cluster, behind)) == ("Succeeded", 0)
    cluster.until_job(job, lambda found: found.settled)
    assert cluster.client.explain(job).reason == "SUSPENDED"
    cluster.client.resume(job)
    assert starts(active(cluster, job, 2)) == {"worker-0": 2, "worker-1": 2}
    (tmp_path / "end").touch()
    assert conditions(cluster.client.wait(job))["Succeeded"]


def test_a_replica_name_may_have_63_characters_and_no_more(cluster):
    name = unique().ljust(63 - len("-worker-0"), "x")
    with pytest.raises(GangerError, match="63"):
        submit(cluster, manifest("TFJob", name + "x", Worker=replicas()))
    job = settled(cluster, submit(cluster, manifest("TFJob", name, Worker=replicas())))
    assert (state_name(job), len(job.replicas[0].name)) == ("Succeeded", 63)


@pytest.mark.parametrize("name", ["1-job", "my.job"])
def test_a_name_that_is_no_dns_label_is_refused_and_nothing_starts(cluster, name):
    good = job_of("TFJob", Worker=replicas())
    with pytest.raises(GangerError, match=r"metadata\.name") as refusal:
        cluster.client.submit(good, manifest("TFJob", name, Worker=replicas()))
    assert refusal.value.reason is Reason.INVALID_MANIFEST
    assert not {name, good["metadata"]["name"]} & {j.name for j in cluster.client.list_jobs()}


def test_two_gangs_with_room_for_one_take_turns(cluster, tmp_path):
    def gang():
        return job_of("TFJob", Worker=replicas(6, wait_for(tmp_path / "end"), gpus=1))

    first, second = cluster.client.submit(gang(), gang()).jobs
    until(lambda: 6 in (count_active(cluster.client.get(job)) for job in (first, second)))
    [waiting] = [job for job in (first, second) if state_name(cluster.client.get(job)) == "Pending"]
    assert len(rooms(cluster)) == 6
    assert cluster.client.explain(waiting).reason
    (tmp_path / "end").touch()
    assert [outcome(settled(cluster, job)) for job in (first, second)] == [("Succeeded", 0)] * 2
