"""A folder that is sent with a job reaches podman's containers and Kubernetes' pods."""

import subprocess
import sys
from pathlib import Path

import pytest

import ganger
from tests.cluster import REPOSITORY
from tests.system.test_podman import IMAGE, _up, cluster, home  # noqa: F401
from tests.system.runtimes import image_job

HERE = Path(__file__).parent / "kubernetes"


def test_a_container_runs_in_its_users_copy(cluster, tmp_path):  # noqa: F811
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/run.sh").write_text("#!/bin/sh\npwd; stat -c %u . run.sh; echo made > new\n")
    (tmp_path / "sub/run.sh").chmod(0o755)
    (tmp_path / "sub/link").symlink_to("run.sh")
    manifest = image_job(IMAGE, command=["./link"], workingDir="sub")
    with ganger.Client(cluster.config_for("nobody")) as client:
        job = cluster.finish(client.submit(manifest, workdir=tmp_path).jobs[0])
    assert cluster.log(job).split() == ["/ganger/workdir/sub", "65534", "65534"]
    cluster.ganger("cp", f"{job.name}:new", tmp_path / "fetched")
    assert (tmp_path / "fetched").read_text() == "made\n"


@pytest.mark.timeout(300)
def test_a_pod_runs_in_a_copy():
    cases = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", HERE / "snapshot_cases.py"]
    command = [HERE / "local-kubernetes.sh", "--with-kubelet", "--", *cases]
    done = subprocess.run(command, cwd=REPOSITORY, stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 0, "see the captured output"
