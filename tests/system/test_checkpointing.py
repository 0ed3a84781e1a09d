"""Real two-rank training that is slow to save, through every kind of stop.

`make test-long` sets SAVE_SECONDS=45, which is past every grace period that it does not ask for.
"""

import dataclasses
import itertools
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
import torch

from tests.cluster import GANGER, REPOSITORY, alive, environment, run_ganger, unique, until
from tests.jobs.reconciler.manifests import manifest, replicas
from tests.system.proxy import Proxy

pytestmark = pytest.mark.timeout(900)
SAVE_SECONDS = float(os.environ.get("SAVE_SECONDS", "2"))
QUEUES = "queues: {a: 10%, b: 90%}\n" + ("" if SAVE_SECONDS > 15 else "preemption: {grace: 1s}\n")
TRAIN = REPOSITORY / "examples/checkpointing/train.py"


@contextmanager
def agent_behind(proxy, cluster, directory):
    token = cluster.client.issue_token("far", "agent").text
    dataclasses.replace(cluster.config, token=token, nodes=proxy.address).save(
        directory.with_suffix(".toml")
    )
    flags = [f"--config={directory}.toml", f"--dir={directory}", "--resources=vcores=4,gpu=2"]
    command = [*GANGER, "agent", "--name=far", "--stop-tasks-on-exit", *flags]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as agent:
        try:
            yield agent
        finally:
            agent.terminate()


class Training:
    def __init__(self, cluster, folder):
        self._cluster, self._folder = cluster, folder

    def submit(self, *flags, steps=10**6):
        size = ["--name=train", "--queue=a", "--replicas=2", "--gpus=1", "--grace=2m"]
        pace = [f"--steps={steps}", "--step-seconds=0.02", f"--save-seconds={SAVE_SECONDS}"]
        self._cluster.ganger("submit", *size, *flags, "--", "torchrun", TRAIN, self._folder, *pace)

    def runs(self, rank=0):
        """The steps of each writer, as often as it has taken over the step log."""
        path = self._folder / f"steps-{rank}.log"
        lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        groups = itertools.groupby(lines, lambda line: tuple(line[1:]))
        return [(writer, [int(line[0]) for line in group]) for writer, group in groups]

    def until_run(self, number):
        """Until that run has trained past a checkpoint of its own."""
        until(lambda: sum(len(steps) for _, steps in self.runs()[number:]) > 55, "training", 300)

    def last_checkpoint(self):
        latest = max(self._folder.glob("step-*"))
        [step] = {torch.load(latest / f"rank-{rank}.pt")["step"] for rank in (0, 1)}
        return step

    def check_nothing_lost(self, number):
        (_, before), (_, after) = self.runs()[number - 1 : number + 1]
        assert after[0] == before[-1] + 1


def test_training_keeps_one_writer_and_whole_checkpoints_through_every_stop(
    start_cluster, tmp_path
):
    (tmp_path / "queues.yaml").write_text(QUEUES)
    settings = {"nodes": {"lost_after_seconds": 3}}
    size = {"vcores": 4, "gpu": 2}
    cluster = start_cluster(
        nodes=1, resources=size, queues=tmp_path / "queues.yaml", settings=settings
    )
    training = Training(cluster, tmp_path / "run")
    cluster.client.drain_nodes(["node-0"])
    with (
        Proxy(cluster.config.nodes) as proxy,
        agent_behind(proxy, cluster, tmp_path / "far") as far,
    ):
        training.submit()
        training.until_run(0)

        cluster.ganger("run", "--queue=b", "--gpus=1", "--", "true", timeout=200)
        assert "Preempted" in [event.reason for event in cluster.client.events("train")]
        training.until_run(1)
        training.check_nothing_lost(1)

        family = psutil.Process(far.pid).children(recursive=True)
        trainers = [each.pid for each in family if str(TRAIN) in " ".join(each.cmdline())]
        assert len(trainers) == 8, "each rank has torchrun, a trainer and two loaders"
        cluster.client.undrain_nodes(["node-0"])
        proxy.cut()
        training.until_run(2)
        assert {psutil.Process(pid).status() for pid in trainers} == {psutil.STATUS_STOPPED}
        assert training.runs()[2][1][0] > training.runs()[1][1][0], "it resumed from a later step"
        proxy.mend()
        until(lambda: not any(map(alive, trainers)), "the stale attempt to be killed")

        cluster.client.drain_nodes(["far"])
        training.submit("--replace")
        training.until_run(3)
        training.check_nothing_lost(3)

    run_ganger("down", f"--dir={cluster.directory}")
    stopped_at = training.runs()[3][1][-1]
    assert training.last_checkpoint() == stopped_at
    for rank in (0, 1):
        writers = [writer for writer, _ in training.runs(rank)]
        assert len(writers) == len(set(writers)) == 4

    finals = set()
    for folder in ("run", "unbroken"):
        command = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command += ["--nproc-per-node=2", TRAIN, tmp_path / folder, f"--steps={stopped_at + 5}"]
        env = environment() | {"GLOO_SOCKET_IFNAME": "lo"}
        output = subprocess.check_output([sys.executable, *command], env=env, text=True)
        finals |= set(re.findall(r"final weights (\w+)", output))
    assert len(finals) == 1


def test_a_closed_tunnel_is_not_taken_for_an_outage_of_the_head(start_cluster, tmp_path):
    cluster = start_cluster(nodes=0, settings={"nodes": {"lost_after_seconds": 2}})
    with (
        Proxy(cluster.config.nodes) as proxy,
        agent_behind(proxy, cluster, tmp_path / "far") as far,
    ):
        job = cluster.submit_command("sh", "-c", "echo $$; exec sleep 600")
        task = psutil.Process(int(until(lambda: cluster.log(job))))
        proxy.close()
        cluster.until_job(job, lambda job: job.replicas[0].attempts[0].status.HasField("stop"))
        assert task.status() == psutil.STATUS_STOPPED
        far.send_signal(signal.SIGQUIT)


def test_the_recipe_saves_when_torchrun_itself_is_signalled(tmp_path):
    """As on Kubernetes, where it is the container's first process."""
    command = ["torchrun", "--standalone", "--local-addr=127.0.0.1", TRAIN, tmp_path]
    command += ["--steps=1000000", "--save-seconds=1"]
    env = environment() | {"GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=env, text=True, **pipes) as torchrun:
        assert any("saved step 50" in line for line in torchrun.stdout)
        torchrun.terminate()
        assert "on SIGTERM" in torchrun.stdout.read()


RANK = """
import os, signal, sys, time
def save(*_):
    time.sleep(2.5 * int(os.environ["OMPI_COMM_WORLD_RANK"]))
    open(f"saved-{os.environ['OMPI_COMM_WORLD_RANK']}", "w").close()
    sys.exit()
signal.signal(signal.SIGTERM, save)
from mpi4py import MPI
print("up", flush=True)
time.sleep(600)
"""


def test_mpi_ranks_get_to_finish_saving(cluster, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    groups = {"Launcher": replicas(1, "mpirun python rank.py"), "Worker": replicas(2, "sleep 600")}
    [job] = cluster.client.submit(
        manifest("MPIJob", unique(), **groups), working_directory=tmp_path
    ).jobs
    until(lambda: cluster.log(job).count("up") == 2, "the ranks to start")
    cluster.client.cancel(job)
    cluster.until_job(job, lambda job: job.settled)
    assert sorted(path.name for path in tmp_path.glob("saved-*")) == ["saved-0", "saved-1"]
    assert "Killed" not in [event.reason for event in cluster.client.events(job)]
