"""Run by tests/frameworks/test_day_pod_workdirs.py, under local-kubernetes.sh --with-kubelet."""

import time

import pytest

import ganger
from ganger.errors import GangerError
from tests.cluster import until
from tests.system.kubernetes.cases import (  # noqa: F401
    IMAGE,
    _up,
    agent_killed,
    cluster,
    job,
    objects,
)
from tests.system.kubernetes.testbed import kubectl
from tests.system.runtimes import statuses

# ruff: noqa: F811
DEAF = "trap 'sleep 1; echo late >> model' TERM; echo early >> model; echo began; "
DEAF += "while :; do sleep 1 & wait; done"


@pytest.fixture
def code(tmp_path):
    (folder := tmp_path / "code").mkdir()
    (folder / "train").write_text("as sent")
    return folder


def fetched(cluster, ended, tmp_path, path="model"):
    return cluster.client.copy(ended, path, tmp_path).path.read_text()


def test_a_job_that_uses_all_its_grace_is_killed_in_time_and_kept(cluster, code, tmp_path):
    deaf = cluster.submit(job(DEAF), workdir=code)
    plain = job(command=["awk", 'BEGIN {print 1 > "model"; print "began"; fflush(); for (;;);}'])
    plain = cluster.submit(plain, workdir=code)
    for each in deaf, plain:
        cluster.until_logged(each, "began")
        cluster.client.cancel(each)
    began = time.monotonic()
    until(lambda: not objects("pods"), "the pods to go")
    assert time.monotonic() - began < 30
    assert fetched(cluster, deaf, tmp_path) == "early\nlate\n"
    assert fetched(cluster, plain, tmp_path) == "1\n"
    assert cluster.log(deaf) == "began\n"


def test_a_pod_that_is_drained_goes_on_from_what_it_saved(cluster, code, tmp_path):
    script = "[ -e model ] && exec cat model train; echo edited > train; ln -s /etc/passwd out; "
    script += "trap 'echo saved > model; exit 1' TERM; echo began; sleep 600 & wait"
    running = cluster.submit(job(script), workdir=code)
    cluster.until_logged(running, "began")
    kubectl("delete", "pod", *objects("pods"), "--wait=false")
    ended = cluster.finish(running)
    assert cluster.attempt_log(ended, 1) == "saved\nedited\n"
    with pytest.raises(GangerError, match="is in no volume"):
        fetched(cluster, ended, tmp_path, "out")


def test_a_pod_that_ends_while_the_agent_is_away_waits_for_it(cluster, code, tmp_path):
    script = "echo began; until [ -e go ]; do sleep .1; done; echo done > model"
    running = cluster.submit(job(script), workdir=code)
    cluster.until_logged(running, "began")
    (name,) = objects("pods")
    with agent_killed(cluster):
        kubectl("exec", name, "--container=jax", "--", "sh", "-c", "(sleep 1; : >go) >&- 2>&- &")
        states = lambda: objects("pods")[name]["status"]["containerStatuses"]  # noqa: E731
        until(lambda: "terminated" in states()[0]["state"], "its end")
    assert fetched(cluster, cluster.finish(running), tmp_path) == "done\n"


def test_a_pod_that_the_agent_cannot_kill_keeps_its_grace_and_its_work(cluster, code, tmp_path):
    running = cluster.submit(job(DEAF, pod={"shareProcessNamespace": True}), workdir=code)
    cluster.until_logged(running, "began")
    cluster.client.cancel(running)
    until(lambda: not objects("pods"), "the pod to go")
    model = fetched(cluster, running, tmp_path)
    assert model == "early\nlate\n" or (model == "early\n" and "lacks" in cluster.log(running))


def test_what_cannot_be_kept_is_said(cluster, code, tmp_path):
    script = "echo 1 > model; echo 2 > secret; chmod 0 secret"
    manifest = job(script, securityContext={"runAsUser": 1234})
    ended = cluster.finish(cluster.submit(manifest, workdir=code))
    assert fetched(cluster, ended, tmp_path) == "1\n"
    assert "may be missing" in cluster.log(ended) and "secret" in cluster.log(ended)


def test_each_replica_of_a_preempted_gang_resumes_from_its_own_checkpoint(cluster, code):
    script = """
        [ -e saved ] && exec sh -c 'cat saved; wc -c < large'
        trap 'head -c 100000000 /dev/zero > large; echo $PROCESS_ID > saved; exit' TERM
        echo began; sleep 600 & wait
    """
    victim = cluster.submit(job(script, workers=2, gpus=1), workdir=code)
    cluster.until_running(victim)
    until(lambda: all("began" in cluster.attempt_log(victim, 0, n) for n in (0, 1)), "both")
    cluster.finish(cluster.submit(job("true", gpus=1), queue="other"))
    cluster.until_job(victim, ganger.finished)
    assert cluster.attempt_log(victim, 1) == "0\n100000000\n"


def test_a_time_limit_and_a_restart_of_the_agent_during_the_stop(cluster, code):
    manifest = job(f"[ -e model ] && exec cat model; {DEAF}")
    running = cluster.submit(manifest, workdir=code, time_limit=8, grace=4, resumable=True)
    cluster.until_logged(running, "began")
    until(lambda: "deletionTimestamp" in objects("pods").popitem()[1]["metadata"], "the stop")
    cluster.restart("agent-0")
    ended = cluster.finish(running)
    assert statuses(ended)[0].exit_code == 137
    assert cluster.attempt_log(ended, 1) == "early\nlate\n"


def test_a_pod_that_never_runs_is_not_held(cluster, code):
    first = {"name": "first", "image": IMAGE, "imagePullPolicy": "Never", "command": ["false"]}
    failing = cluster.submit(job("true", pod={"initContainers": [first]}), workdir=code)
    missing = cluster.submit(job(command=["/no/such/program"]), workdir=code)
    odd = [{"name": "a.b", "value": "so that no shell is put before the command"}]
    unstarted = cluster.submit(job(command=["/no/such/program"], env=odd), workdir=code)
    for each in failing, missing, unstarted:
        assert not ganger.succeeded(cluster.client.wait(each, timeout=60))
    assert "/no/such/program" in cluster.log(missing)
