"""IMRU jobs whose tasks, room, network or caller are taken away."""

import dataclasses
import importlib
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import psutil
import pytest

import ganger
from ganger import imru
from ganger.imru.messages import FATAL_EXIT_CODE
from ganger.jobs.status import cancelled, state_name
from tests.cluster import REPOSITORY, alive, environment, until
from tests.imru.jobs import Gate, Rounds, die, echo, endless, job

ROUNDS = 40
HELD_ROUND = 15


@pytest.fixture
def learner(monkeypatch, tmp_path):
    """The example's job, held in one round until `tmp_path/go` exists, and its results' check."""
    monkeypatch.syspath_prepend(REPOSITORY / "examples" / "imru")
    example = importlib.import_module("logistic_regression")
    data = example.synthetic_data(3000, 8)
    descent, gradient = example.Descent(8, ROUNDS), example.Gradient(data)
    expected = [descent.update(gradient.map(descent.weights)).result for _ in range(ROUNDS)]

    def check(models):
        assert [model.round for model in models] == list(range(1, ROUNDS + 1))
        for model, alone in zip(models, expected, strict=True):
            np.testing.assert_allclose(model.weights, alone.weights, rtol=1e-9)

    gate = Gate(example.Gradient, HELD_ROUND, tmp_path / "go")
    return dataclasses.replace(example.learner(data, 3, ROUNDS), mapper=gate), check


def task_processes(name):
    """By replica, without the job's name."""
    found = {}
    for process in psutil.process_iter(["cmdline"]):
        if "ganger.imru.task" in (process.info["cmdline"] or ()):
            try:
                replica = process.environ().get("GANGER_REPLICA", "")
            except psutil.Error:
                continue
            if replica.startswith(name):
                found[replica.removeprefix(f"{name}-")] = process.pid
    return found


def starts(cluster, name):
    return [len(replica.attempts) for replica in cluster.client.get(name).replicas]


@pytest.mark.parametrize(
    ("victim", "expected_starts"),
    [("mapper-0", [1, 2, 1, 1]), ("update-0", [2, 1, 1, 1])],
)
def test_the_learner_matches_one_process(cluster, learner, tmp_path, victim, expected_starts):
    learning, check = learner
    with imru.start(learning, imru.Cluster(config=cluster.config)) as run:
        models = [next(run) for _ in range(HELD_ROUND - 1)]
        os.kill(task_processes(run.name)[victim], signal.SIGKILL)
        (tmp_path / "go").touch()
        check([*models, *run])
    assert (run.retries, starts(cluster, run.name)) == (1, expected_starts)


def test_the_learner_resumes_after_a_preemption_at_no_cost(start_cluster, learner, tmp_path):
    learning, check = learner
    queues = tmp_path / "queues.yaml"
    queues.write_text("queues: {owner: 75%, guest: 25%}\npreemption: {grace: 1s}\n")
    cluster = start_cluster(nodes=1, resources={"vcores": 4, "memory": 8192}, queues=queues)
    guest = imru.Cluster(config=cluster.config, queue="guest") | imru.JobSettings(max_retries=0)
    with imru.start(learning, guest) as run:
        models = [next(run) for _ in range(HELD_ROUND - 1)]
        claim = cluster.submit_command("true", resources={"vcores": 3}, submit={"queue": "owner"})
        assert ganger.succeeded(cluster.client.wait(claim))
        (tmp_path / "go").touch()
        check([*models, *run])
    assert "Preempted" in [event.reason for event in cluster.client.events(run.name)]
    assert starts(cluster, run.name) == [2, 2, 2, 2]
    assert run.retries == cluster.client.get(run.name).retries == 0


def test_the_learner_resumes_after_a_lost_node_at_no_cost(start_cluster, learner, tmp_path, caplog):
    learning, check = learner
    cluster = start_cluster(nodes=2, settings={"nodes": {"lost_after_seconds": 2}})
    runtime = imru.Cluster(config=cluster.config) | imru.JobSettings(max_retries=0)
    with imru.start(learning, runtime) as run:
        models = [next(run) for _ in range(HELD_ROUND - 1)]
        node = cluster.client.get(run.name).replicas[-1].attempts[0].status.node
        agent = psutil.Process(cluster.pid(node.replace("node", "agent")))
        # Held still, `ganger up` cannot bring the agent back. Its tasks stay, as stale ones do.
        up = agent.parent()
        up.suspend()
        try:
            agent.kill()
            until(lambda: "spends no retry" in caplog.text, "the node to be lost")
            (tmp_path / "go").touch()
            check([*models, *run])
        finally:
            up.resume()
    assert "NodeLost" in [event.reason for event in cluster.client.events(run.name)]
    assert run.retries == 0


def test_survivors_stay_loaded_strangers_change_nothing_and_leaving_clears_up(cluster):
    with imru.start(endless(2), imru.Cluster(config=cluster.config)) as run:
        _, before = next(run)
        running = cluster.client.get(run.name)
        key = run._execution._key.decode().splitlines()[-2]
        task = psutil.Process(before[0])
        shown = ganger.as_manifest(running), cluster.log(running), task.cmdline(), task.environ()
        assert key not in str(shown)
        for replica in running.replicas:
            address = replica.attempts[0].address, replica.attempts[0].ports[0]
            with socket.create_connection(address) as stranger:
                stranger.sendall(os.urandom(1000))
        os.kill(before[1], signal.SIGKILL)
        rounds = []
        for round, after in run:
            rounds.append(round)
            if after != before:
                break
        assert after[0] == before[0] and run.retries == 1
        assert rounds == list(range(2, round + 1))
    assert not any(map(alive, after.values()))
    assert cancelled(cluster.client.get(run.name))


def test_a_lost_update_task_repeats_no_result_and_skips_none(cluster, tmp_path):
    class Unlucky(imru.ResultWriter):
        def __call__(self, result):
            super().__call__(result)
            if result[0] == 3 and imru.current_task().attempt == 0:
                die()

    writer = Unlucky(tmp_path / "results")
    counting = job(mapper=echo, update=Rounds(5), partitions=[0], result_handler=writer)
    run = imru.start(counting, imru.Cluster(config=cluster.config))
    expected = [(round, round) for round in range(1, 6)]
    assert list(run) == list(imru.read_results(tmp_path / "results")) == expected
    assert run.retries == 1


def test_a_suspended_job_resumes_at_no_cost(cluster):
    with imru.start(endless(), imru.Cluster(config=cluster.config)) as run:
        results = [next(run)]
        cluster.client.suspend(run.name)
        cluster.until_job(run.name, lambda found: found.settled)
        cluster.client.resume(run.name)
        while results[-1][1] == results[0][1]:
            results.append(next(run))
    assert [round for round, _ in results] == list(range(1, len(results) + 1))
    assert run.retries == 0


def test_a_job_runs_on_through_restarts_of_the_services_and_keeps_its_folder(tmp_path):
    folder = tmp_path / "runtime"
    with imru.start(endless(), imru.Local(evaluators=3, directory=folder)) as run:
        _, before = next(run)
        for name in ("jobs", "nodes"):
            os.kill(int((folder / "pids" / f"{name}.pid").read_text()), signal.SIGKILL)
        assert [next(run)[1] for _ in range(3)] == [before] * 3
        os.kill(before[0], signal.SIGKILL)
        until(lambda: next(run)[1] != before, "the mapper's replacement")
        assert run.retries == 1
    assert (folder / "jobs.db").exists()


def test_a_mapper_that_exits_as_if_done_fails_the_job(cluster):
    quitting = job(mapper=lambda _: os._exit(0), partitions=[0])
    with pytest.raises(imru.JobFailed, match=r"os._exit\(0\)"):
        imru.run(quitting, imru.Cluster(config=cluster.config))


def test_a_job_fails_when_its_retries_are_spent(cluster):
    doomed = job(mapper=lambda _: die(), partitions=[0])
    run = imru.start(doomed, imru.Cluster(config=cluster.config), imru.JobSettings(max_retries=1))
    with pytest.raises(imru.JobFailed, match=r"mapper-0 exited with code 137.*retries \(1\)"):
        list(run)
    assert state_name(cluster.client.get(run.name)) == "Failed"


def test_a_broken_connection_costs_a_retry_but_no_task_and_a_deletion_ends_the_job(cluster):
    with imru.start(endless(), imru.Cluster(config=cluster.config)) as run:
        rounds = [next(run)[0]]
        for rank in (0, 1):
            run._execution._evaluators[rank].dismiss()
            while run.retries == rank:
                rounds.append(next(run)[0])
            rounds += [next(run)[0] for _ in range(3)]
        assert rounds == list(range(1, len(rounds) + 1))
        assert (run.retries, starts(cluster, run.name)) == (2, [1, 1])
        cluster.client.delete(run.name)
        with pytest.raises(imru.JobFailed, match="was deleted"):
            list(run)


CALLER = """
import signal
import ganger
from ganger import imru
from tests.imru.jobs import endless

# A shell that runs the tests in the background has them ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
run = imru.start(endless(), {settings}, imru.Connection(retries={retries}))
print(run.name, flush=True)
for _, pids in run:
    print(pids[0], flush=True)
"""


@pytest.fixture
def start_caller():
    started = []

    def start(settings, config=None, retries=300):
        script = CALLER.format(settings=settings, retries=retries)
        options = {"env": environment(config), "cwd": REPOSITORY, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-c", script], text=True, **options))
        return started[-1], started[-1].stdout.readline().strip()

    yield start
    for caller in started:
        with caller:
            caller.kill()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
@pytest.mark.parametrize("runtime", ["Local", "Cluster"])
def test_a_caller_that_goes_leaves_nothing_behind(cluster, start_caller, runtime, how):
    caller, name = start_caller(f"imru.{runtime}()", cluster.config_path)
    assert alive(int(caller.stdout.readline()))
    processes = [child.pid for child in psutil.Process(caller.pid).children(recursive=True)]
    processes += task_processes(name).values()
    caller.send_signal(how)
    caller.wait()
    until(lambda: not any(map(alive, processes)), "every process to end", timeout=12)
    assert all(cancelled(each) for each in cluster.client.list_jobs() if each.name == name)


def test_a_job_that_still_waits_goes_with_its_caller(cluster, start_caller):
    cluster.submit_command("sleep", 600, replicas=2, resources={"gpu": 4})
    settings = "imru.Cluster(), imru.JobSettings(mapper_resources='gpu=1')"
    caller, name = start_caller(settings, cluster.config_path)
    assert state_name(cluster.client.get(name)) == "Pending"
    caller.kill()
    until(lambda: cancelled(cluster.client.get(name)))


def test_tasks_give_up_when_the_callers_whole_machine_goes(cluster, start_caller):
    caller, name = start_caller("imru.Cluster()", cluster.config_path, retries=2)
    caller.stdout.readline()
    [watchdog] = psutil.Process(caller.pid).children()
    watchdog.kill()
    caller.kill()
    ended = cluster.client.wait(name)
    assert state_name(ended) == "Failed" and str(FATAL_EXIT_CODE) in ended.conditions[-1].message
    assert "no word from the job's caller" in cluster.log(ended)
