"""Ganger in conda-forge's builds of Python, which lack calls that the system's has."""

import os
import signal
import subprocess
import tomllib

import psutil
import pytest

from tests.cluster import REPOSITORY, environment, until

CLASSIFIERS = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["classifiers"]
NEWEST = [each.rpartition(" ")[2] for each in CLASSIFIERS if "Python :: 3." in each][-1]
UV = REPOSITORY / f".tools/python{NEWEST}/bin/uv"

pytestmark = pytest.mark.timeout(600)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("version", ["3.12", NEWEST])
def test_jobs_run_also_after_the_agent_has_been_replaced(version, tmp_path):
    python, venv = REPOSITORY / f".tools/python{version}/bin/python", tmp_path / "venv"
    run(UV, "venv", "--python", python, venv)
    run(UV, "pip", "install", "--system-certs", "--python", venv, REPOSITORY)
    ganger, directory = venv / "bin/ganger", tmp_path / "cluster"
    options = {"cwd": tmp_path, "env": environment() | {"PATH": "/usr/bin:/bin"}}
    program = "import os, sys; print(os.environ['RANK'], '%d.%d' % sys.version_info[:2])"
    job = ["run", "--gpus", "1", "--replicas", "2", "--", venv / "bin/python", "-c", program]
    expected = [f"[worker-{rank}] {rank} {version}" for rank in range(2)]
    assert sorted(run(ganger, *job, **options).splitlines()) == expected

    # Its first processes are forks, and a replacement is started in another way.
    run(ganger, "up", "--detach", "--dir", directory, "--resources", "gpu=2", **options)
    try:
        up = psutil.Process(int((directory / "up.lock").read_text()))
        [agent] = until(lambda: [each for each in up.children() if "agent" in each.name()])
        os.kill(agent.pid, signal.SIGKILL)
        options["env"] |= {"GANGER_CONFIG": str(directory / "client.toml")}
        assert sorted(run(ganger, *job, **options).splitlines()) == expected
    finally:
        run(ganger, "down", "--dir", directory, **options)
