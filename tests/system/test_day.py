"""A sweep, its evaluation and its model, from a client that shares no files with the cluster."""

import json
import shutil
import subprocess
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import pytest

from tests.cluster import GANGER, REPOSITORY, LocalCluster, environment, until

KILLED = ["jobs", "scheduler", "nodes", "agent-0", "jobs"]
"""One before each ten trials."""
TRIAL = """
echo start $GANGER_ARRAY_INDEX >> $0/runs
until [ -e $0/gate-$((GANGER_ARRAY_INDEX / 10)) ]; do sleep 0.05; done
python3 train.py $0/scores
echo end $GANGER_ARRAY_INDEX >> $0/runs
"""


class Laptop:
    """A mount namespace in which the site's disk is empty, and whose home the site cannot see."""

    def __init__(self, home, site):
        home.mkdir()
        script = 'mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && echo && exec cat'
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", script, home, site],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline()
        self._home = home
        self.home = Path(f"/proc/{self._holder.pid}/root{home}")

    def ganger(self, *arguments):
        enter = ["nsenter", f"--target={self._holder.pid}", "--mount", "env", "-C", self._home]
        done = subprocess.run(
            [*enter, *GANGER, *arguments],
            env=environment(self._home / "client.toml"),
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def close(self):
        self._holder.communicate()


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    return tmp_path / "site"


@pytest.fixture
def cluster(site):
    cluster = LocalCluster(site / "cluster").start()
    yield cluster
    cluster.stop()


@pytest.fixture
def laptop(tmp_path, site, cluster):
    with closing(Laptop(tmp_path / "laptop", site)) as laptop:
        shutil.copy(cluster.config_path, laptop.home)
        shutil.copytree(REPOSITORY / "examples/sweep", laptop.home / "code")
        yield laptop


def test_each_trial_runs_once_through_kills_and_the_best_model_is_fetched(site, cluster, laptop):
    (runs := site / "runs").touch()
    submit = ["submit", "--workdir=code", "--gpus=1"]
    laptop.ganger(*submit, "--name=sweep", "--array=0-49%4", "--", "sh", "-ec", TRIAL, site)
    evaluate = ["python3", "evaluate.py", site / "scores"]
    laptop.ganger(*submit, "--name=evaluate", "--after=sweep", "--", *evaluate)
    shutil.rmtree(laptop.home / "code")

    for ten, victim in enumerate(KILLED):
        held = 10 * ten + 4
        until(lambda held=held: runs.read_text().count("start") == held, "four trials to wait")
        (site / f"gate-{ten}").touch()
        cluster.restart(victim)
    laptop.ganger("wait", "evaluate")

    lines = runs.read_text().splitlines()
    assert sorted(lines) == sorted(f"{edge} {n}" for edge in ("start", "end") for n in range(50))
    assert max(accumulate(1 if "start" in line else -1 for line in lines)) == 4
    assert laptop.ganger("logs", "evaluate").startswith("the best of 50 is trial 24")
    laptop.ganger("cp", "evaluate:model.json", ".")
    assert json.loads((laptop.home / "model.json").read_text())["weight"] == pytest.approx(3)
