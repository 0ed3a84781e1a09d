"""Resizing and draining a node under real tasks."""

import time

import pytest

import ganger
from ganger import GangerError, Reason
from ganger.v1 import job_pb2, nodes_pb2
from ganger_cli.planning.yarn_node_sizes import PREFIX
from tests.cluster import LocalCluster, alive, until

SIZE = {"vcores": 8, "memory": 8192, "gpu": 4}


@pytest.fixture(scope="module")
def _one_node(tmp_path_factory):
    own = LocalCluster(tmp_path_factory.mktemp("nodes"), nodes=1, resources=SIZE).start()
    yield own
    own.stop()


@pytest.fixture
def cluster(_one_node):
    yield _one_node
    client = _one_node.client
    for job in client.list_jobs():
        client.delete(job)
    client.reset_nodes([node.name for node in client.list_nodes()])
    client.undrain_nodes(["node-0"])
    until(lambda: not client.get_node("node-0").tenants)


class Sleeper:
    """A running one-GPU job that exits 0 on SIGTERM."""

    def __init__(self, cluster):
        self.cluster = cluster
        script = "trap 'exit 0' TERM; echo $$; sleep 600 & wait"
        self.job = cluster.submit_command("sh", "-c", script, resources={"vcores": 2, "gpu": 1})
        self.pid = int(until(lambda: cluster.log(self.job)))

    def attempts(self):
        return self.cluster.client.get(self.job).replicas[0].attempts

    def until_evicted(self):
        def has_stopped(job):
            # An attempt's end can be read a moment before the job's state follows it.
            ended = job.replicas[0].attempts[0].status.outcome
            return ended and job.state != job_pb2.JOB_STATE_RUNNING

        job = self.cluster.until_job(self.job, has_stopped)
        assert job.state in (job_pb2.JOB_STATE_PENDING, job_pb2.JOB_STATE_RESTARTING)
        assert (job.retries, alive(self.pid)) == (0, False)
        return job.replicas[0].attempts[0].status


@pytest.fixture
def sleepers(cluster):
    """Three, oldest first."""
    return [Sleeper(cluster) for _ in range(3)]


def resize(cluster, resources, *flags):
    return cluster.ganger("nodes", "resize", "node-0", "--resources", resources, *flags).stdout


def until_scheduler_has(cluster, name, amount):
    until(lambda: cluster.client.list_queues()[0].shares[0].maximum[name] == amount)


def killable(cluster):
    return len(cluster.client.list_queues()[0].shares[0].killable_grants)


def test_with_no_timeout_nothing_is_evicted_and_nothing_more_starts(cluster, sleepers):
    assert "stays until it ends" in resize(cluster, "vcores=2")
    until_scheduler_has(cluster, "vcores", 2)
    late = cluster.submit_command("true", resources={"vcores": 1})
    memory_only = cluster.submit_command("true", resources={"vcores": 0, "memory": 64})
    cluster.client.wait(memory_only)
    assert cluster.client.get(late).state == job_pb2.JOB_STATE_PENDING
    assert all(alive(sleeper.pid) for sleeper in sleepers)
    shown = cluster.ganger("nodes", "show", "node-0").stdout
    assert ["vcores", "8", "2", "6"] in [line.split() for line in shown.splitlines()]
    cluster.ganger("nodes", "reset", "node-0")
    assert cluster.client.wait(late).state == job_pb2.JOB_STATE_SUCCEEDED


def test_timeout_zero_evicts_the_newest_at_once_and_no_more(cluster, sleepers):
    newest_gpu = sleepers[2].attempts()[0].gpus[0]
    said = resize(cluster, "gpu=2", "--overcommit-timeout", "0")
    assert str(newest_gpu) in said.partition("retires GPUs ")[2].partition(";")[0].split(",")
    assert "node-0" in sleepers[2].until_evicted().stop.message
    assert all(alive(sleeper.pid) for sleeper in sleepers[:2])
    cluster.client.reset_nodes(["node-0"])
    until(lambda: len(sleepers[2].attempts()) == 2, "the victim to run again")


def test_a_deadline_holds_across_a_restart_of_the_nodes_service(cluster, sleepers):
    [change] = cluster.client.resize_nodes(["node-0"], {"vcores": 4}, overcommit_timeout=3)
    cluster.restart("nodes")
    status = sleepers[2].until_evicted()
    assert status.end_time >= change.node.overcommit_time
    assert all(alive(sleeper.pid) for sleeper in sleepers[:2])
    node = cluster.client.get_node("node-0")
    assert (node.configured["vcores"], node.overcommit_time) == (4, change.node.overcommit_time)


def test_growing_back_before_the_deadline_spares_those_given_notice(cluster, sleepers):
    assert "evicted in" in resize(cluster, "vcores=2", "--overcommit-timeout", "10m")
    until(lambda: killable(cluster) == 2, "the notices")
    resize(cluster, "vcores=6", "--overcommit-timeout", "0")
    until_scheduler_has(cluster, "vcores", 6)
    assert killable(cluster) == 0
    assert all(alive(sleeper.pid) for sleeper in sleepers)


def test_a_node_with_declared_gpus_can_grow_and_use_them_all(cluster):
    resize(cluster, "gpu=6")
    job = cluster.submit_command("sh", "-c", "echo $CUDA_VISIBLE_DEVICES", resources={"gpu": 6})
    assert cluster.log(job, follow=True) == "0,1,2,3,4,5\n"


def test_a_disabled_gpu_evicts_only_its_own_task(cluster, sleepers):
    gpu = sleepers[0].attempts()[0].gpus[0]
    cluster.ganger("nodes", "disable-gpu", "node-0", gpu, "--overcommit-timeout=0")
    moved = until(lambda: sleepers[0].attempts()[1:], "the task to move to the spare GPU")
    assert moved[0].gpus != [gpu]
    assert all(alive(sleeper.pid) for sleeper in sleepers[1:])
    assert gpu in cluster.client.set_gpu_disabled("node-0", gpu, False)[0].node.gpus


def test_a_drain_evicts_at_its_deadline_and_undrain_brings_work_back(cluster):
    sleeper, began = Sleeper(cluster), time.time()
    cluster.ganger("nodes", "drain", "node-0", "--reason", "new [fan]", "--deadline", "0.5s")
    assert sleeper.until_evicted().end_time >= began + 0.5
    assert "new [fan]" in cluster.ganger("nodes", "list").stdout
    with pytest.raises(GangerError, match="stop its agent"):
        cluster.client.remove_nodes(["node-0"])
    cluster.ganger("nodes", "undrain", "node-0")
    until(lambda: len(sleeper.attempts()) == 2)


def test_a_selector_finds_a_node_once_it_is_labelled(cluster):
    manifest = ganger.command_job(["true"])
    manifest["spec"]["replicaSpecs"]["Worker"]["template"]["spec"]["nodeSelector"] = {"disk": "ssd"}
    [job] = cluster.client.submit(manifest).jobs
    until(lambda: cluster.client.explain(job).reason)
    assert "disk=ssd" in cluster.ganger("nodes", "label", "node-0", "disk=ssd").stdout
    assert cluster.client.wait(job).state == job_pb2.JOB_STATE_SUCCEEDED


def sizes_file(path, **values):
    properties = "".join(
        f"  <property><name>{PREFIX}{key}</name><value> {value} </value></property>\r\n"
        for key, value in values.items()
    )
    path.write_bytes(f"<configuration>\r\n{properties}</configuration>".encode("utf-8-sig"))
    return path


def test_yarns_file_is_applied_and_exported(cluster, tmp_path):
    keys = {
        "node-0:8041.memory": 4096,
        "node-0:8041.overcommittimeout": 90000,
        "new.example:1.vcore": 2,
        "new.example:1.memory": 2048,
    }
    path = sizes_file(tmp_path / "sizes.xml", nodes="node-0:8041, new.example:1", **keys)
    cluster.client.resize_nodes(["node-0"], {"vcores": 1})
    began = time.time()
    done = cluster.ganger("nodes", "apply", path)
    assert "new.example: " in done.stdout and "waits" in done.stdout
    assert "new.example:1.vcores" in done.stderr
    expected, node = cluster.client.list_nodes()
    assert dict(node.configured) == {"vcores": 1, "memory": 4096, "gpu": 4}
    assert dict(expected.configured) == {"memory": 2048}
    assert began + 90 <= node.overcommit_time <= time.time() + 90
    assert expected.state == nodes_pb2.NODE_STATE_EXPECTED

    path.write_text(cluster.ganger("nodes", "export").stdout)
    cluster.client.reset_nodes(["node-0", "new.example"])
    cluster.ganger("nodes", "apply", path)
    assert [n.configured for n in cluster.client.list_nodes()] == [
        expected.configured,
        node.configured,
    ]


def test_a_bad_file_or_a_user_changes_nothing(cluster, tmp_path):
    path = sizes_file(
        tmp_path / "sizes.xml", nodes="node-0,b", **{"node-0.vcores": 1, "b.memory": "4G"}
    )
    message = cluster.ganger("nodes", "apply", path, expect=2).stderr
    assert "sizes.xml" in message and "b.memory" in message
    sizes_file(path, nodes="node-0", **{"node-0.mem": 1, "node-0.overcommittimeout": 0})
    assert (
        "node-0 is listed, and has no size"
        in cluster.ganger("nodes", "apply", path, expect=2).stderr
    )
    with ganger.Client(cluster.config_for("nobody")) as user, pytest.raises(GangerError) as refusal:
        user.resize_nodes(["node-0"], {"vcores": 1})
    assert refusal.value.reason is Reason.FORBIDDEN
    assert dict(cluster.client.get_node("node-0").configured) == SIZE
