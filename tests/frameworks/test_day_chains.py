"""Resumable jobs in pods, and under torchrun."""

import subprocess
import sys

import pytest

import ganger
from tests.cluster import REPOSITORY, unique
from tests.system.test_kubernetes import HERE

RANK = """
import os, pathlib, signal, time
if os.environ["GANGER_ATTEMPT"] != "0":
    raise SystemExit(print("resumed"))
def save(*_):
    pathlib.Path(os.environ["GANGER_CHECKPOINT_FILE"]).touch()
    raise SystemExit(print("saved"))
signal.signal(signal.SIGUSR1, save)
time.sleep(600)
"""


@pytest.mark.timeout(300)
def test_resumable_pods():
    cases = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", HERE / "resumable_cases.py"]
    command = [HERE / "local-kubernetes.sh", "--with-kubelet", "--", *cases]
    done = subprocess.run(command, cwd=REPOSITORY, stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 0, "see the captured output"


@pytest.mark.timeout(300)
def test_the_signal_reaches_the_ranks_and_spares_torchrun(cluster, tmp_path):
    (script := tmp_path / "rank.py").write_text(RANK)
    flags = ["--name", name := unique(), "--resumable", "--time=1h", "--signal=USR1@59m35s"]
    cluster.ganger("submit", *flags, "--", "torchrun", "--nproc-per-node=2", script)
    job = cluster.client.wait(name, 200)
    assert (ganger.succeeded(job), job.requeues) == (True, 1)
    assert b"".join(cluster.client.read_log(name, "", 0)).count(b"saved") == 2
    assert cluster.client.get(name).replicas[0].attempts[0].status.exit_code == 0
