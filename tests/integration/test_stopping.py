"""Cancelling, replacing and taking a cluster down, with tasks that need time to save."""

import subprocess

import pytest

import ganger
from ganger.jobs.status import state_name
from tests.cluster import GANGER, environment, run_ganger, unique, until


def saver(folder):
    """It saves only when the test lets it."""
    save = f"echo asked; : > {folder}/asked; until [ -e {folder}/gate ]; do sleep 0.05; done"
    return ["sh", "-c", f"trap '{save}; : > {folder}/saved; exit' TERM; echo up; sleep 600 & wait"]


def start(cluster, folder, *flags):
    name = unique()
    cluster.ganger("submit", f"--name={name}", *flags, "--", *saver(folder))
    until(lambda: cluster.log(name), "the job to start")
    return name


def reasons(cluster, name):
    return [event.reason for event in cluster.client.events(name)]


def test_a_cancelled_job_saves_and_keeps_its_record_and_logs(cluster, tmp_path):
    name = start(cluster, tmp_path, "--grace=10m")
    assert cluster.ganger("cancel", name).stdout == f"{name} cancelled\n"
    assert cluster.client.wait(name, timeout=0.1).finishing == 1
    (tmp_path / "gate").touch()
    assert "cancelled by" in cluster.ganger("wait", name, expect=1).stderr
    assert (tmp_path / "saved").exists() and cluster.log(name) == "up\nasked\n"
    last = cluster.json("get", name)["status"]["conditions"][-1]
    assert (last["type"], last["reason"]) == ("Failed", "CommandJobCancelled")
    assert "Killed" not in reasons(cluster, name)


def test_cancelling_changes_no_result_and_takes_a_job_that_is_suspended(cluster):
    done, held = cluster.submit_command("true"), cluster.submit_command("sleep", 600)
    cluster.client.wait(done)
    cluster.client.suspend(held)
    said = cluster.ganger("cancel", done.name, held.name).stdout
    assert said == f"{done.name} is Succeeded already\n{held.name} cancelled\n"
    assert state_name(cluster.until_job(held, lambda job: job.settled)) == "Failed"


def test_a_kill_at_the_end_of_a_grace_period_is_an_event(cluster, tmp_path):
    name = start(cluster, tmp_path, "--grace=0.2s")
    cluster.client.suspend(name)
    cluster.until_job(name, lambda job: job.settled)
    assert reasons(cluster, name).count("Killed") == 1


@pytest.mark.parametrize("verb", ["cancel", "delete"])
def test_force_ends_a_grace_period_that_has_begun(cluster, tmp_path, verb):
    name = start(cluster, tmp_path, "--grace=10m")
    cluster.ganger(verb, name)
    until((tmp_path / "asked").exists, "the signal")
    cluster.ganger(verb, "--force", name)
    until(lambda: not any(node.tenants for node in cluster.client.list_nodes()), "the kill")


def test_a_grace_period_past_the_cap_is_refused_with_its_place(cluster):
    said = cluster.ganger("submit", "--grace=11m", "--", "true", expect=2).stderr
    assert "--grace asks for a grace period of 11m" in said and "limits.grace_seconds" in said
    job = ganger.command_job(["true"])
    job["spec"]["replicaSpecs"]["Worker"]["template"]["spec"]["terminationGracePeriodSeconds"] = 601
    with pytest.raises(ganger.GangerError, match=r"template\.spec\.terminationGrace.*at most 10m"):
        cluster.client.submit(job)


def test_a_replacement_waits_until_the_old_job_has_saved(cluster, tmp_path):
    name = start(cluster, tmp_path)
    cluster.ganger("submit", f"--name={name}", "--replace", "--", "test", "-e", tmp_path / "saved")
    until((tmp_path / "asked").exists, "the signal")
    assert cluster.client.explain(name).reason == "STOPPING"
    (tmp_path / "gate").touch()
    cluster.ganger("wait", name, "--timeout=60")


@pytest.mark.parametrize("force", [False, True])
def test_down_waits_for_tasks_to_save_unless_it_is_forced(start_cluster, tmp_path, force):
    cluster = start_cluster(nodes=1)
    start(cluster, tmp_path, "--grace=10m")
    command = [*GANGER, "down", f"--dir={cluster.directory}"]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as down:
        assert "--force" in down.stderr.readline()
        if force:
            run_ganger(*command[-2:], "--force")
        (tmp_path / "gate").touch()
        assert down.wait(60) == 0
    assert (tmp_path / "saved").exists() is not force
