"""Replicas' names resolve inside a job, and nowhere else."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

import ganger
from ganger.v1 import task_pb2
from tests.agent.harness import Nodes, sh
from tests.cluster import unique
from tests.jobs.manifests.builders import manifest
from tests.system.mpi import output_of
from tests.system.runtimes import RuntimeCluster
from tests.system.test_agent_without_root import AS_NOBODY

# It is imported, so nothing that Ganger reads has a name in it.
LOOKUP = """
import json, socket
print("found", json.dumps([socket.gethostbyname(name) for name in open("names").read().split()]))
"""
KINDS = {
    "PyTorchJob": {"Master": 1, "Worker": 1},
    "TFJob": {"Chief": 1, "Worker": 1},
    "MPIJob": {"Launcher": 1, "Worker": 1},
    "CommandJob": {"Worker": 2},
}


def look_up(cluster, folder, kind):
    name = unique()
    domains = ["", ".default", ".default.svc.cluster.local", f".{name}", f".{name}.default.svc"]
    (folder / "names").write_text(" ".join(f"{name}-worker-0{each}" for each in domains))
    (folder / "lookup.py").write_text(LOOKUP)
    (folder / "main.py").write_text("import lookup")
    document = manifest(kind, KINDS[kind], name=name, command=["python", "main.py"])
    document["spec"]["runPolicy"] = {"backoffLimit": 0}
    if kind == "MPIJob":
        worker = document["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]
        del worker["containers"][0]["command"]
    job = cluster.client.submit(document, working_directory=folder).jobs[0]
    found = output_of(cluster, job).partition("found ")[2].partition("\n")[0]
    assert json.loads(found) == ["127.0.0.1"] * len(domains)
    assert name not in Path("/etc/hosts").read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_a_name_from_a_file_resolves(cluster, tmp_path, kind):
    look_up(cluster, tmp_path, kind)


def test_names_resolve_without_root(tmp_path):
    with ExitStack() as stack:
        cluster = RuntimeCluster(tmp_path / "cluster")
        stack.callback(cluster.start("--resources=vcores=8", prefix=AS_NOBODY).stop)
        look_up(cluster, tmp_path, "PyTorchJob")
        script = 'ME=$GANGER_REPLICA; getent hosts "$ME"'
        job = cluster.submit(ganger.command_job(["sh", "-c", script], replicas=2))
        assert output_of(cluster, job).count("127.0.0.1") == 2


async def test_only_the_jobs_service_may_add_names(tmp_path):
    names = task_pb2.HostNames(addresses={"directory": "127.0.0.1"})
    async with Nodes(tmp_path).serving() as nodes, nodes.agent():
        status, _ = await nodes.run(sh("true"), host_names=names)
    assert status.outcome == task_pb2.TASK_OUTCOME_START_FAILED
    assert "only the jobs service" in status.message
