"""The three services, their databases and their logs on a file system that really fills up."""

import contextlib
import dataclasses

import pytest

import ganger
from ganger import Reason
from ganger.v1.job_pb2 import JOB_STATE_RUNNING
from ganger_common.settings import SERVICES
from tests.cluster import unique, until
from tests.operations.head import refused, six_free_ports
from tests.system.hosts import Host, needs_namespaces

pytestmark = [needs_namespaces, pytest.mark.timeout(300)]


@pytest.fixture
def host(tmp_path):
    with Host("head", own_network=False) as made:
        (disk := tmp_path / "disk").mkdir()
        made.run(f"mount -t tmpfs -o size=8m small {disk}")
        said = made.run(f"ganger init --dir {disk} --port {six_free_ports()}", SUDO_USER="")
        [invitation] = [word for word in said.split() if word.startswith("ganger1-")]
        serve(made, disk)
        agent = f"ganger agent --dir {tmp_path}/agent --no-cgroups --resources vcores=4"
        made.start(f"{agent} --join {invitation} 2> {tmp_path}/agent.log")
        yield made


def serve(host, disk):
    for name in SERVICES:
        host.start(f"exec ganger serve {name} --dir {disk} 2>> {disk}/{name}.log")


def fill(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def until_refused(write):
    """Return what was acknowledged. A database may have some room of its own left."""
    done = []
    with refused(Reason.STORAGE_FAILED, "disk is full|No space left"):
        while len(done) < 1000:
            done.append(write())
    return done


def test_writes_are_refused_reads_go_on_and_all_recovers(host, tmp_path):
    disk = tmp_path / "disk"
    config = dataclasses.replace(
        ganger.ClientConfig.load(host.path(disk / "client.toml")), retries=99
    )
    with ganger.Client(config) as client:

        def submit(script=""):
            name = unique()
            command = ["sh", "-c", f"echo {name} >> {tmp_path}/starts; {script}"]
            return client.submit(ganger.command_job(command, name=name)).jobs[0].name

        until(client.list_nodes, "the host to join")
        gated = submit(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 7")
        until(lambda: client.get(gated).state == JOB_STATE_RUNNING)
        queues = client.get_queue_config()

        fill(host.path(disk / "filler"))
        accepted = {gated, *until_refused(submit)}
        labelled = until_refused(lambda: client.label_nodes(["head"], {unique("label"): "x"}))
        until_refused(lambda: client.apply_queues(queues.file_name, queues.text))
        until_refused(lambda: client.issue_token("ada"))
        # This end cannot be stored, so the services go on failing to.
        (tmp_path / "go").touch()
        with ganger.Client(dataclasses.replace(config, retries=0)) as reader:
            for _ in range(100):
                assert {job.name for job in reader.list_jobs()} == accepted
                assert not ganger.finished(reader.get(gated))
                assert len(reader.get_node("head").labels) == len(labelled)
                assert reader.list_queues()
                assert reader.events(gated)
            assert reader.list_tokens()

        host.path(disk / "filler").unlink()
        assert client.wait(gated, timeout=60).name == gated
        assert client.get(gated).replicas[0].attempts[0].status.exit_code == 7
        accepted.add(submit())
        client.wait_all(list(accepted), timeout=60)
        services = host.processes("serve")
        assert len(services) == len(SERVICES)
        for service in services:
            service.kill()
        until(lambda: not host.processes("serve"))
        serve(host, disk)
        assert {job.name for job in client.list_jobs()} == accepted
        assert sorted((tmp_path / "starts").read_text().split()) == sorted(accepted)
