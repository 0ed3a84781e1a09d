"""TrainJobs beside each other, with several processes to a node, and with runtimes of their own."""

import re

import pytest

from tests.cluster import REPOSITORY
from tests.jobs.train_jobs import replicated, runtime, sdk_command
from tests.system.mpi import LIBRARIES
from tests.system.test_frameworks import assert_learns
from tests.system.test_train_jobs import COMMANDS, JAX, MPI, REPORT, assert_reduced, submit

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize("name", COMMANDS)
def test_two_jobs_share_one_host(start_cluster, tmp_path, name):
    cluster = start_cluster(nodes=1)
    two, three = (submit(cluster, tmp_path, name, numNodes=nodes) for nodes in (2, 3))
    assert_reduced(cluster, two, 2)
    assert_reduced(cluster, three, 3)


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("name", ["torch-distributed", "deepspeed-distributed"])
def test_a_node_has_several_processes(cluster, tmp_path, name, nodes):
    job = submit(cluster, tmp_path, name, numNodes=nodes, numProcPerNode=2)
    assert_reduced(cluster, job, 2 * nodes)


def test_an_mpi_runtime_with_sshd_and_an_initializer(cluster, tmp_path):
    sshd = {"command": ["/usr/sbin/sshd"], "args": ["-De", "-f", "/home/mpiuser/.sshd_config"]}
    theirs = runtime(
        replicated("model-initializer", "model-initializer", command=["true"]),
        replicated("node", "", after={"model-initializer": "Complete"}, **sshd),
        replicated("launcher", after={"node": "Ready"}),
        policy={"mpi": {"numProcPerNode": 2, "sshAuthMountPath": "/home/mpiuser/.ssh"}},
        successPolicy={"operator": "All", "targetReplicatedJobs": ["launcher"]},
    )
    job = submit(cluster, tmp_path, "mine", theirs, command=COMMANDS["deepspeed-distributed"])
    assert_reduced(cluster, job, 4)


@pytest.mark.parametrize("library", ["openmpi5", "mpich"])
def test_the_mpi_policy_with_another_library(cluster, tmp_path, library):
    variables = [{"name": name, "value": value} for name, value in LIBRARIES[library].env.items()]
    policy = {"runLauncherAsNode": True, "mpiImplementation": "MPICH" if library == "mpich" else ""}
    theirs = runtime(replicated("launcher"), replicated("node", ""), policy={"mpi": policy})
    command = ["mpirun", "python", "-c", MPI + REPORT]
    assert_reduced(
        cluster,
        submit(cluster, tmp_path, "mine", theirs, command=command, env=variables, numProcPerNode=2),
        4,
    )


def test_jax_needs_no_arguments_and_the_leaders_name_resolves(cluster, tmp_path):
    leader = (
        'import socket\nsocket.gethostbyname("{0}-node-0-0.{0}".format(os.environ["GANGER_JOB"]))\n'
    )
    code = re.sub(r"initialize\(.*", "initialize()", JAX) + leader + REPORT
    assert_reduced(
        cluster, submit(cluster, tmp_path, "jax-distributed", command=sdk_command(code)), 2
    )


def test_the_example_trains(cluster):
    output = cluster.ganger("run", "examples/trainer/torch.yaml", cwd=REPOSITORY).stdout
    assert_learns(output)
    assert "[node-0-1] rank 3 of 4" in output
