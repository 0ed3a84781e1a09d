"""`cp` and `--output` under another account and in podman's containers."""

import pwd

import pytest

import ganger
from ganger.errors import GangerError
from tests.cluster import unique
from tests.system.test_podman import _up, cluster, home, job, work  # noqa: F401

# ruff: noqa: F811
NOBODY = pwd.getpwnam("nobody").pw_uid


@pytest.fixture
def nobody(cluster):
    with ganger.Client(cluster.config_for("nobody")) as client:
        yield client


def test_files_are_read_and_written_with_the_jobs_rights(cluster, nobody, work, tmp_path):
    (work / "secret").write_text("root's")
    (work / "secret").chmod(0o600)
    script = "echo hi; echo 1 > mine; ln -s secret link"
    manifest = ganger.command_job(["sh", "-c", script], name=unique())
    done = cluster.finish(nobody.submit(manifest, working_directory=work, output="log"))
    assert ((work / "log").read_text(), (work / "log").stat().st_uid) == ("hi\n", NOBODY)
    for client in (nobody, cluster.client):
        with pytest.raises(GangerError, match="Permission denied"):
            client.copy(done, "link", tmp_path)
    with pytest.raises(GangerError, match="secret: Permission denied"):
        nobody.copy(done, ".", tmp_path)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["link", "log", "mine"]
    refused = nobody.submit(manifest, working_directory=work, output="secret", replace=True)
    assert "Permission denied" in nobody.wait(refused).conditions[-1].message
    assert (work / "secret").read_text() == "root's"


def test_a_container_while_it_runs_and_after(cluster, nobody, work, tmp_path):
    script = """
        mkdir out; echo 1 > out/model; ln out/model out/twin; ln -s /work/out best
        echo 2 > /dev/shm/t; echo began; until [ -e go ]; do sleep .1; done
    """
    running = nobody.submit(job(script, workingDir="/work"), output="%t.log").jobs[0]
    cluster.until_logged(running, "began")
    assert nobody.copy(running, "/dev/shm/t", tmp_path).path.read_text() == "2\n"
    assert nobody.copy(running, "best", tmp_path / "during").files == 2
    with pytest.raises(GangerError, match="no such file"):
        nobody.copy(running, "nothing", tmp_path)
    (work / "go").touch()
    cluster.finish(running)
    assert (work / "0.log").read_text() == "began\n"
    assert nobody.copy(running, "best/model", tmp_path).path.read_text() == "1\n"
    with pytest.raises(GangerError, match="went with the container"):
        nobody.copy(running, "/etc/passwd", tmp_path)


def test_a_finished_containers_workdir(cluster, nobody, work, tmp_path):
    (tmp_path / "data").write_text("1\n")
    done = cluster.finish(nobody.submit(job("tee model < data"), workdir=tmp_path, output="log"))
    copy = nobody.copy(done, ".", tmp_path / "copy").path
    assert [(copy / name).read_text() for name in ("model", "log")] == ["1\n", "1\n"]
