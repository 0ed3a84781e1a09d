"""The tasks built from a manifest, with all its replicas on one machine, run real frameworks."""

import json
import shutil
import sys
from contextlib import ExitStack

import pytest

from tests.jobs.manifests.builders import env, manifest, rules
from tests.jobs.manifests.hosts import Host, on_loopback, output_of

ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
print(f"world {int(total)}")
dist.destroy_process_group()
"""
MPI_SUM = """
import array, os, sys
from mpi4py import MPI
world = MPI.COMM_WORLD
ranks, sums = array.array("d", [world.rank] * 5000), array.array("d", [0] * 5000)
for _ in range(50):
    world.Allreduce(ranks, sums)
said = world.gather(f"{world.rank} {os.environ['WHERE']} {sums[-1]:g}")
sys.stdout.write("\\n".join(said or []))
"""
# Stands in for `python -m ganger.rsh HOST COMMAND...`, with the worker's variables and directory.
REMOTE_SHELL = """#!{python}
import json, os, sys
from ganger.rsh.shell import parse
host, script, _ = parse(sys.argv[sys.argv.index("ganger.rsh") + 1 :])
worker = json.load(open("{workers}"))[host]
os.chdir(worker["cwd"])
os.execve("/bin/sh", ["sh", "-c", script], worker["env"])
"""
ELASTIC = {"elasticPolicy": {"minReplicas": 2, "maxReplicas": 2}, "nprocPerNode": "1"}


@pytest.mark.parametrize(
    ("kind", "counts", "spec", "launcher"),
    [
        ("PyTorchJob", {"Master": 1, "Worker": 1}, {}, "python"),
        ("PyTorchJob", {"Master": 1, "Worker": 1}, {"nprocPerNode": "1"}, "torchrun"),
        ("PyTorchJob", {"Worker": 2}, {"nprocPerNode": "1"}, "torchrun"),
        ("PyTorchJob", {"Worker": 2}, ELASTIC, "torchrun"),
        ("CommandJob", {"Worker": 2}, {}, "torchrun"),
    ],
    ids=["env", "torchrun", "no-master", "elastic", "command"],
)
def test_pytorch_replicas_find_each_other(tmp_path, kind, counts, spec, launcher):
    (script := tmp_path / "sum.py").write_text(ALL_REDUCE)
    job = rules(manifest(kind, counts, spec=spec, command=[launcher, str(script)]))
    with ExitStack() as stack:
        hosts = [Host(task, tmp_path) for task in on_loopback(job)]
        for process in [stack.enter_context(host.started()) for host in reversed(hosts)]:
            assert "world 2" in output_of(process)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
@pytest.mark.parametrize(
    ("workers", "flags", "places"),
    [
        (2, [], ["worker-0"] * 2 + ["worker-1"] * 2),
        (
            2,
            ["--hostfile", "/etc/mpi/hostfile", "-mca", "plm_rsh_args", "-p 22", "-map-by", "node"],
            ["worker-0", "worker-1"] * 2,
        ),
        (0, ["--oversubscribe"], ["launcher"] * 4),
    ],
    ids=["plain", "written-for-ssh", "no-workers"],
)
def test_mpirun_reaches_workers_that_share_a_machine(tmp_path, workers, flags, places):
    (script := tmp_path / "sum.py").write_text(MPI_SUM)
    document = manifest(
        "MPIJob",
        {"Launcher": 1, "Worker": workers},
        spec={"slotsPerWorker": 2},
        command=["mpirun", "-np", "4", *flags, "python", str(script)],
        env=env(WHERE={"fieldRef": {"fieldPath": "metadata.name"}}, OMPI_MCA_mpi_yield_when_idle=1),
    )
    del document["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0][
        "command"
    ]
    shell, listing = tmp_path / "shell", tmp_path / "workers.json"
    shell.write_text(REMOTE_SHELL.format(python=sys.executable, workers=listing))
    shell.chmod(0o700)
    job = rules(document, mounts=["no"])
    launcher, *others = (Host(task, tmp_path, shell) for task in on_loopback(job))
    by_name = {host.task.name: host.arguments(host.task.containers[0]) for host in others}
    listing.write_text(json.dumps(by_name, default=str))
    with launcher.started() as process:
        lines = output_of(process, timeout=40).splitlines()
    assert lines == [f"{rank} j-{place} 6" for rank, place in enumerate(places)]
