"""TrainJobs whose ranks add up their numbers. tests/frameworks has the slower cases."""

import pytest

import ganger
from tests.cluster import unique
from tests.jobs.train_jobs import sdk_command, train_job

pytestmark = pytest.mark.timeout(400)

TORCH = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
number = torch.tensor([rank + 1])
dist.all_reduce(number)
total = int(number)
dist.destroy_process_group()
"""
JAX = """
import os, jax
from jax.experimental import multihost_utils
rank, size = int(os.environ["JAX_PROCESS_ID"]), int(os.environ["JAX_NUM_PROCESSES"])
jax.distributed.initialize(os.environ["JAX_COORDINATOR_ADDRESS"], size, rank)
total = int(multihost_utils.process_allgather(jax.numpy.array(rank + 1)).sum())
"""
XGBOOST = """
import os, numpy
from xgboost import collective, tracker
host, port = os.environ["DMLC_TRACKER_URI"], int(os.environ["DMLC_TRACKER_PORT"])
task, size = os.environ["DMLC_TASK_ID"], int(os.environ["DMLC_NUM_WORKER"])
if task == "0":
    server = tracker.RabitTracker(n_workers=size, host_ip=host, port=port)
    server.start()
where = {"dmlc_tracker_uri": host, "dmlc_tracker_port": port, "dmlc_retry": 8}
with collective.CommunicatorContext(dmlc_task_id=task, **where):
    rank = collective.get_rank()
    total = int(collective.allreduce(numpy.array([rank + 1]), collective.Op.SUM)[0])
if task == "0":
    server.wait_for()
"""
MPI = """
from mpi4py import MPI
rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
total = MPI.COMM_WORLD.allreduce(rank + 1)
"""
REPORT = 'import sys\nsys.stdout.write(f"rank {rank} of {size} has {total}.\\\\n")'
MPIRUN = ["mpirun", "--hostfile", "/etc/mpi/hostfile"]
COMMANDS = {
    "torch-distributed": sdk_command(TORCH + REPORT, "torchrun"),
    "jax-distributed": sdk_command(JAX + REPORT),
    "xgboost-distributed": sdk_command(XGBOOST + REPORT),
    "deepspeed-distributed": MPIRUN + sdk_command(MPI + REPORT, file="/home/mpiuser/train.py"),
}
"""By stock runtime, as Kubeflow's SDK would write them."""


def submit(cluster, directory, runtime, *documents, **trainer):
    trainer = {"command": COMMANDS.get(runtime)} | trainer
    manifest = train_job(runtime, name=unique(), **trainer)
    return cluster.client.submit(manifest, *documents, working_directory=directory).jobs[0]


def assert_reduced(cluster, job, size):
    ended = cluster.client.wait(job)
    output = cluster.log(job, follow=True)
    assert (ganger.succeeded(ended), ended.retries) == (True, 0), output
    for rank in range(size):
        assert f"rank {rank} of {size} has {size * (size + 1) // 2}." in output, output


@pytest.mark.parametrize("runtime", COMMANDS)
def test_the_nodes_of_a_stock_runtime_reduce_together(cluster, tmp_path, runtime):
    assert_reduced(cluster, submit(cluster, tmp_path, runtime), 2)
