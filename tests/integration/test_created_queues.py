"""Queues that are made for jobs, with real processes."""

import pytest

import ganger
from ganger.v1.job_pb2 import JOB_STATE_RUNNING, JOB_STATE_SUCCEEDED
from tests.cluster import LocalCluster, until
from tests.integration.test_queues import ANN, BOB, submit
from tests.scheduler.queues.configs import xml

QUEUES = """
    root.queues=default,people; root.default.capacity=20; root.people.capacity=80;
    root.people.auto-create-child-queue.enabled=true; queue-mappings=u:%user:people.%user;
    root.people.leaf-queue-template.capacity=25;
    root.people.leaf-queue-template.user-limit-factor=5;
    root.people.leaf-queue-template.acl_administer_queue=lead
"""


@pytest.fixture
def people(tmp_path):
    (tmp_path / "queues.xml").write_text(xml(QUEUES))
    size = {"vcores": 5, "memory": 4096}
    cluster = LocalCluster(tmp_path / "cluster", 1, size, tmp_path / "queues.xml").start()
    yield cluster
    cluster.stop()


def created(cluster):
    return {queue.path for queue in cluster.client.list_queues() if queue.created}


def test_a_user_s_queue_from_its_first_job_to_its_removal(people, tmp_path):
    with ganger.Client(people.config_for(ANN)) as ann:
        job = submit(ann, "sleep 600", vcores=5)
    assert job.queue == f"root.people.{ANN}"
    people.until_job(job, lambda job: job.state == JOB_STATE_RUNNING)
    assert f"{ANN} (created)" in people.ganger("queues", "show").stdout

    people.restart("scheduler")
    (file := tmp_path / "new.xml").write_text(
        xml(f"{QUEUES}; auto-queue-creation-v2.queue-expiration-time=0")
    )
    assert "queue_expiry 5m -> 0s" in people.ganger("queues", "apply", file, "--dry-run").stdout
    people.ganger("queues", "apply", file)
    assert created(people) == {job.queue}
    assert len(people.client.get(job).replicas[0].attempts) == 1

    # The newcomer's guarantee is one core, which it takes back.
    with ganger.Client(people.config_for(BOB)) as bob:
        claimant = bob.wait(submit(bob, "echo mine"), 60)
        assert (claimant.state, claimant.queue) == (JOB_STATE_SUCCEEDED, f"root.people.{BOB}")
        with pytest.raises(ganger.GangerError, match="admins of its queue"):
            bob.cancel(job)
    until(lambda: created(people) == {job.queue}, "the idle queue to go")

    with ganger.Client(people.config_for("lead")) as lead:
        assert b"".join(piece.data for piece in lead.logs(claimant)) == b"mine\n"
        lead.cancel(job)
    until(lambda: not created(people), "the last queue to go")
