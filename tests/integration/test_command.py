"""The `ganger` command, as a person or a script uses it."""

import dataclasses
import json
import os
import pty
import re
import signal
import socket
import subprocess

import psutil
import pytest
import yaml

import ganger
from ganger.v1.jobs_pb2 import ManifestFile
from ganger_cli.submit.temporary_cluster import for_any_node
from tests.cluster import GANGER, REPOSITORY, alive, environment, run_ganger, unique, until

HELLO = (REPOSITORY / "examples/hello.yaml").read_text()


def hello(name):
    return HELLO.replace("name: hello", f"name: {name}")


def start(*arguments, config=None, **variables):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = environment(config) | variables
    return subprocess.Popen([*GANGER, *arguments], env=env, text=True, **pipes)


def test_submit_wait_get_logs_list_and_delete(cluster, tmp_path):
    first, second = unique(), unique()
    path = tmp_path / "two jobs.yaml"
    path.write_bytes(
        f"{hello(first)}---\n{hello(second)}".replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert f"{second} submitted to root.default" in cluster.ganger("submit", path).stdout
    cluster.ganger("wait", first, second, "--timeout", "60")

    job = cluster.json("get", first)
    assert job["spec"]["pytorchReplicaSpecs"].keys() == {"Master", "Worker"}
    last = job["status"]["conditions"][-1]
    assert (last["type"], last["status"], last["reason"]) == (
        "Succeeded",
        "True",
        "PyTorchJobSucceeded",
    )
    assert job["status"]["replicaStatuses"]["Master"] == {"succeeded": 1}
    assert "[master-0] hello from rank 0 of 2\n" in cluster.ganger("logs", first, "-f").stdout
    assert "Succeeded" in cluster.ganger("get", first).stdout

    cluster.ganger("delete", first)
    listed = cluster.ganger("list").stdout
    assert second in listed
    assert first not in listed


def test_run_gives_a_command_its_gpus_directory_and_arguments(cluster, tmp_path):
    script = 'echo "$RANK/$WORLD_SIZE gpu=$CUDA_VISIBLE_DEVICES $PWD $COLOUR $0"'
    flags = ["--gpus", "1", "--replicas", "2", "--env", "COLOUR=red"]
    done = cluster.ganger("run", *flags, "--", "sh", "-c", script, "$(RANK) [b]$$", cwd=tmp_path)
    lines = sorted(line.split(maxsplit=3) for line in done.stdout.splitlines())
    assert [line[:2] for line in lines] == [["[worker-0]", "0/2"], ["[worker-1]", "1/2"]]
    assert lines[0][2] != lines[1][2]
    assert {line[3] for line in lines} == {f"{tmp_path} red $(RANK) [b]$$"}


def test_a_failed_job_exits_1_with_the_cause(cluster):
    done = cluster.ganger("run", "--", "sh", "-c", "echo oops >&2; exit 7", expect=1)
    assert done.stdout == "oops\n"
    assert "7" in done.stderr.splitlines()[-1]
    assert (
        "no-such-program"
        in cluster.ganger("run", "--", "no-such-program", expect=1).stderr.splitlines()[-1]
    )


def test_a_waiting_run_says_what_for_and_ctrl_c_cancels_it(cluster):
    blocker = cluster.submit_command("sleep", 600, replicas=2, resources={"gpu": 4})
    cluster.until_job(blocker, lambda job: job.replica_statuses["Worker"].active == 2)
    assert "still Running" in cluster.ganger("wait", blocker.name, "--timeout=0", expect=124).stderr
    name = unique()
    with start(
        "run", "--gpus=1", f"--name={name}", "--", "true", config=cluster.config_path
    ) as run:
        assert "gpu" in next(line for line in run.stderr if " waits: " in line).lower()
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert cluster.client.get(name).conditions[-1].reason == "CommandJobCancelled"


@pytest.mark.parametrize(("loss", "code"), [("pipe", 141), ("terminal", 129)])
def test_a_job_runs_on_when_run_loses_its_output(cluster, loss, code):
    name = unique()
    script = "while echo more; do sleep 0.05; done"
    with start("run", "--name", name, "--", "sh", "-c", script, config=cluster.config_path) as run:
        assert run.stdout.readline() == "more\n"
        run.stdout.close() if loss == "pipe" else run.send_signal(signal.SIGHUP)
        assert run.wait(60) == code
        assert f"ganger cancel {name}" in run.stderr.read().splitlines()[-1]
    length = len(cluster.log(name))
    until(lambda: len(cluster.log(name)) > length, "the job to go on")


def test_ctrl_c_gives_the_grace_period_and_a_second_takes_it_away(cluster):
    name = unique()
    script = "trap 'echo asked' TERM; echo up; while :; do sleep 0.05; done 2>&-"
    flags = ["--name", name, "--grace=10m"]
    with start("run", *flags, "--", "sh", "-c", script, config=cluster.config_path) as run:
        assert run.stdout.readline() == "up\n"
        run.send_signal(signal.SIGINT)
        until(lambda: cluster.log(name) == "up\nasked\n", "the signal")
        assert run.poll() is None
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    cluster.until_job(name, lambda job: job.settled)


def test_a_local_run_outlives_its_terminal_and_leaves_its_log_in_a_file(tmp_path):
    script = "echo first; until [ -e gate ]; do sleep 0.05; done; echo last"
    ours, theirs = pty.openpty()
    command = [*GANGER, "run", "--name=train", "--", "sh", "-c", script]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(command, env=environment(), cwd=tmp_path, **streams) as run:
        os.close(theirs)
        with open(ours, "rb") as terminal:  # noqa: PTH123
            assert b"first\r\n" in terminal
        run.send_signal(signal.SIGHUP)
        (tmp_path / "gate").touch()
        assert run.wait(60) == 0
    assert re.search(r"first\nlast\n.*train Succeeded", (tmp_path / "train.out").read_text(), re.S)


def test_an_argument_that_is_not_utf8_is_refused(cluster):
    assert r"'caf\xe9' is not UTF-8" in cluster.ganger("get", "caf\udce9", expect=2).stderr


def test_a_local_cluster_ignores_the_choice_of_nodes():
    choice = "nodeName: gpu7\n          nodeSelector: {ganger/partition: h100}\n          "
    picky = HELLO.replace("containers:", f"{choice}containers:")
    assert "gpu7" in picky
    file = for_any_node(ManifestFile(name="hello.yaml", text=picky))
    assert json.loads(file.text) == yaml.safe_load(HELLO)


def test_exec_runs_inside_a_replica(cluster):
    job = cluster.submit_command("sleep", 600, replicas=2)
    cluster.until_job(job, lambda job: job.replica_statuses["Worker"].active == 2)
    script = 'echo "$RANK $(cat)"; exit 5'
    done = cluster.ganger(
        "exec", job.name, "-r", "worker-1", "--", "sh", "-c", script, input="hi", expect=5
    )
    assert done.stdout == "1 hi\n"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text + "  broken: [", "line"),
        (lambda text: text.replace("PyTorchJob", "PyTorchJb"), "PyTorchJb"),
        (lambda text: text.replace("100m", "1 core"), "requests.cpu"),
        (lambda text: text.replace("name: second-", "name: first-"), "first-"),
    ],
)
def test_a_bad_file_is_refused_whole(cluster, tmp_path, spoil, cause):
    suffix = unique()
    path = tmp_path / "jobs.yaml"
    path.write_text(f"{hello(f'first-{suffix}')}---\n{spoil(hello(f'second-{suffix}'))}")
    message = cluster.ganger("submit", path, expect=2).stderr
    assert "jobs.yaml" in message
    assert cause in message
    assert not [job for job in cluster.client.list_jobs() if suffix in job.name]


def test_a_taken_name_refuses_the_whole_file(cluster):
    taken, fresh = unique(), unique()
    cluster.client.submit(yaml.safe_load(hello(taken)))
    done = cluster.ganger("submit", "-", input=f"{hello(fresh)}---\n{hello(taken)}", expect=2)
    assert taken in done.stderr
    assert fresh not in [job.name for job in cluster.client.list_jobs()]


def test_a_wrong_token_exits_2_and_an_absent_cluster_3(cluster, tmp_path):
    path = tmp_path / "client.toml"
    dataclasses.replace(cluster.config, token=cluster.config.token[:-4] + "AAAA").save(path)
    assert "token" in run_ganger("list", config=path, expect=2).stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        dataclasses.replace(cluster.config, jobs=address, retries=1).save(path)
        assert address in run_ganger("list", config=path, expect=3).stderr
    assert "ganger up" in run_ganger("list", expect=3).stderr


def test_run_alone_fits_a_cluster_to_the_job_and_ctrl_c_leaves_nothing(tmp_path):
    command = ["--", "sh", "-c", "setsid sleep 600 & echo $!; wait"]
    with start(
        "run", "--cpus=999", "--gpus=1", "--replicas=2", *command, TMPDIR=str(tmp_path)
    ) as run:
        started = [int(run.stdout.readline().split()[-1]) for _ in range(2)]
        started += [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert not list(filter(alive, started))
    assert not list(tmp_path.iterdir())


def test_a_cluster_survives_its_childrens_deaths_and_resumes_after_a_stop(start_cluster, tmp_path):
    cluster = start_cluster(nodes=1)
    for path in ("client.toml", "signing.key", "jobs.db", "agents/node-0/agent.toml"):
        assert (cluster.directory / path).stat().st_mode & 0o777 == 0o600
    assert "already runs" in run_ganger("up", "--dir", cluster.directory, expect=2).stderr
    gate = tmp_path / "gate"
    script = f'echo "pid $$ attempt $GANGER_ATTEMPT"; until [ -e {gate}$0 ]; do sleep 0.05; done'
    script += "; echo bye"
    first, second = (cluster.submit_command("sh", "-c", script, number) for number in (1, 2))
    pid = int(until(lambda: cluster.log(second)).split()[1])
    until(lambda: cluster.log(first))

    with start("logs", "-f", first.name, config=cluster.config_path) as logs:
        logs.stdout.readline()
        for name in ("scheduler", "nodes", "jobs", "agent-0"):
            cluster.restart(name)
        gate.with_name("gate1").touch()
        cluster.ganger("wait", first.name)
        assert logs.communicate()[0] == "bye\n"
    assert cluster.log(first).count("pid") == 1
    assert alive(pid)

    daemons = [cluster.pid(name) for name in ("scheduler", "nodes", "jobs", "agent-0")]
    cluster.stop()
    assert not list(filter(alive, [*daemons, pid]))
    gate.with_name("gate2").touch()
    cluster.start()
    assert "attempt 0" in cluster.ganger("logs", first.name).stdout
    resumed = cluster.client.wait(second.name)
    assert (ganger.succeeded(resumed), resumed.retries) == (True, 0)
    assert [line.split()[-1] for line in cluster.log(second).splitlines()] == ["0", "1", "bye"]
    assert json.loads(cluster.ganger("nodes", "list", "--json").stdout)[0]["configured"]["gpu"] == 4


def test_the_tokens_of_a_local_cluster_are_listed(cluster):
    tokens = [t for t in cluster.client.list_tokens() if t.issuer == "ganger up"]
    assert sorted(token.role for token in tokens) == ["admin", "agent", "agent"]
    assert cluster.client.own_token() in tokens
