"""Runs the stock programs of `programs/` side by side, and checks what their ranks report."""

import json
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from ganger.errors import GangerError
from ganger.jobs.status import state_name
from tests.cluster import unique, until
from tests.jobs.reconciler.manifests import manifest, replicas

PROGRAMS = Path(__file__).with_name("programs")
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "OMP_NUM_THREADS": "1",
}


@dataclass
class Run:
    """A command, as `ganger run` or a manifest has it, and how many ranks must train together."""

    command: str
    ranks: int
    replicas: int = 1
    gpus: int = 0
    kind: str = "CommandJob"
    master: bool = True
    spec: dict = field(default_factory=dict)

    def submit(self, cluster, folder, env):
        name = unique()
        if self.kind == "CommandJob":
            flags = [f"--name={name}", f"--replicas={self.replicas}", f"--gpus={self.gpus}"]
            flags += [f"--env={key}={value}" for key, value in env.items()]
            cluster.ganger("submit", *flags, "--", *shlex.split(self.command), cwd=folder)
            return name
        masters = int(self.master and self.kind == "PyTorchJob")
        counts = {"Master": masters, "Worker": self.replicas - masters}
        groups = {
            role: replicas(count, self.command, "Never", gpus=self.gpus)
            for role, count in counts.items()
            if count
        }
        document = manifest(self.kind, name, spec=self.spec, **groups)
        cluster.client.submit(document, working_directory=folder, env=env)
        return name


def train_side_by_side(cluster, folder, *runs):
    """Every rank of every job is in its process group before any may end."""
    shutil.copytree(PROGRAMS, folder, dirs_exist_ok=True)
    jobs = {}
    for number, run in enumerate(runs):
        (reports := folder / f"reports-{number}").mkdir()
        env = OFFLINE | {"REPORTS": str(reports), "HF_HOME": str(folder / "home")}
        jobs[run.submit(cluster, folder, env)] = run, reports

    def logs(name):
        names = (replica.name for replica in cluster.client.get(name).replicas)
        return "\n".join(cluster.log(name, replica=each)[-4000:] for each in names)

    def all_have_trained():
        # Waiting on the job costs the shared cores less than asking for it again and again.
        for name in jobs:
            with suppress(GangerError):
                cluster.client.wait(name, timeout=0.2)
                pytest.fail(f"it ended early:\n{logs(name)}")
        return all(len([*path.glob("*.json")]) >= run.ranks for run, path in jobs.values())

    until(all_have_trained, "the ranks to train", 400)
    for _, reports in jobs.values():
        (reports / "go").touch()
    for name, (run, reports) in jobs.items():
        job = cluster.client.wait(name, timeout=120)
        assert state_name(job) == "Succeeded", logs(name)
        _check(
            cluster.client.get(name),
            run,
            [json.loads(p.read_text()) for p in reports.glob("*.json")],
        )


def _check(job, run, reports):
    assert sorted(each["rank"] for each in reports) == list(range(run.ranks))
    assert {(each["world"], each["total"], each["learned"]) for each in reports} == {
        (run.ranks, run.ranks * (run.ranks + 1) // 2, True)
    }
    assert len({each["weights"] for each in reports}) == 1, "unlike data, yet equal weights"
    attempts = {replica.name: replica.attempts[-1] for replica in job.replicas}
    ports = {str(port) for attempt in attempts.values() for port in attempt.ports}
    for env in (each["env"] for each in reports):
        assert not [name for name in env if name.startswith("SLURM_")]
        visible = [gpu for gpu in env["CUDA_VISIBLE_DEVICES"].split(",") if gpu not in ("", "-1")]
        assert visible == [*map(str, attempts[env["GANGER_REPLICA"]].gpus)]
        if "elasticPolicy" not in run.spec:
            assert (env.get("MASTER_PORT") or env["COORDINATOR_PORT"]) in ports
