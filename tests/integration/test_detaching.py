"""`ganger up --detach` and `ganger down`."""

import fcntl
import signal
import subprocess

import psutil

from ganger.errors import Reason
from ganger_cli.local.daemon import bring_down
from tests.cluster import alive, run_ganger
from tests.operations.head import command, refused


def test_a_detached_cluster_outlives_the_command_until_down(tmp_path):
    try:
        # This reads both pipes to their ends, so the cluster must have let go of them.
        said = run_ganger("up", "--detach", "--dir", tmp_path, "--nodes=0").stdout
        assert f"GANGER_CONFIG={tmp_path}/client.toml" in said
        assert (tmp_path / "client.toml").exists()
        up = psutil.Process(int((tmp_path / "up.lock").read_text()))
        services = up.children()
        assert len(services) == 3
        assert "already runs" in run_ganger("up", "-d", "--dir", tmp_path, expect=2).stderr
        up.send_signal(signal.SIGSTOP)
    finally:
        said = command("down", "--dir", tmp_path).stdout
    assert said == "The cluster is down.\n"
    assert not any(alive(service.pid) for service in services)
    assert command("down", "--dir", tmp_path).stdout == "The cluster was down already.\n"


def test_down_signals_no_stranger(tmp_path, monkeypatch):
    monkeypatch.setattr("ganger_cli.local.daemon.PID_SECONDS", 0)
    with refused(Reason.NOT_FOUND, "has never run in"):
        bring_down(tmp_path)
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger,
        (tmp_path / "up.lock").open("w") as lock,
    ):
        print(stranger.pid, file=lock, flush=True)
        assert not bring_down(tmp_path)
        fcntl.flock(lock, fcntl.LOCK_EX)
        with refused(Reason.FORBIDDEN, "not as a process that you can stop"):
            bring_down(tmp_path)
    assert stranger.returncode == 0
