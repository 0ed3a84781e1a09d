"""Checkpoints and the early signal, with real processes."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import ganger
from ganger_agent.keeper.termination import handlers
from tests.cluster import unique

TRAINER = """
import os, pathlib, signal, time
if os.environ["GANGER_ATTEMPT"] != "0":
    raise SystemExit(print("resumed"))
report = pathlib.Path(os.environ["GANGER_CHECKPOINT_FILE"]).touch
signal.signal(signal.SIGUSR1, lambda *_: (print("warned", flush=True), report()))
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
time.sleep(600)
"""


def test_it_is_signalled_once_through_restarts_and_resumes(start_cluster, tmp_path):
    cluster, name = start_cluster(nodes=1), unique()
    (tmp_path / "train.py").write_text(TRAINER)
    flags = ["--name", name, "--resumable", "--time", "7s", "--signal", "USR1@6s"]
    cluster.ganger("submit", *flags, "--", "sh", "-c", f"python {tmp_path}/train.py | cat")
    cluster.until_job(name, lambda job: job.checkpoint_time, "a checkpoint")
    for service in ("agent-0", "nodes", "jobs"):
        cluster.restart(service)
    job = cluster.client.wait(name, 60)
    assert (ganger.succeeded(job), job.requeues, job.retries) == (True, 1, 0)
    assert b"".join(cluster.client.read_log(name, "", 0)).count(b"warned") == 1
    assert "resumed" in cluster.log(name)
    assert "Checkpoint:" in cluster.ganger("get", name).stdout


def test_a_checkpoint_just_before_the_exit_is_reported(cluster):
    job = cluster.submit_command(
        "sh", "-c", 'touch "$GANGER_CHECKPOINT_FILE"', submit={"resumable": True}
    )
    assert cluster.client.wait(job, 60).checkpoint_time


HANDLER = (
    f"{sys.executable} -c 'import signal, time; signal.signal(10, lambda *_: None); "
    "print(flush=True); time.sleep(60)'"
)


@pytest.mark.parametrize(
    ("script", "shell_only", "expected"),
    [
        (f"{HANDLER} | cat", False, ["python"]),
        (f"timeout --foreground 60 {HANDLER}; :", False, ["python"]),
        (f"trap : EXIT; {HANDLER}; :", False, ["python"]),
        (f"trap : USR1; {HANDLER} & wait", False, ["bash", "python"]),
        (f"trap : USR1; {HANDLER} & wait", True, ["bash"]),
        ("echo; sleep 60; :", False, []),
    ],
)
def test_who_gets_the_early_signal(script, shell_only, expected):
    with subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE, process_group=0) as shell:
        shell.stdout.readline()
        found = handlers(shell.pid, signal.SIGUSR1, shell_only=shell_only)
        names = [psutil.Process(pid).name()[:6] for pid in found]
        os.killpg(shell.pid, signal.SIGKILL)
    assert names == expected
