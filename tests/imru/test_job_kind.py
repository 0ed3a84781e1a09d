"""IMRUJob, as the jobs service sees it."""

import pytest

from ganger import imru
from ganger.imru import messages
from ganger.imru.caller import hosting
from ganger.v1 import grant_pb2, job_pb2, task_pb2
from tests.jobs.manifests.builders import read, refusal, tasks
from tests.jobs.reconciler.world import World


def manifest(mappers=2, **settings):
    return hosting.manifest("j", mappers, imru.merge(imru.JobSettings(**settings)), imru.Cluster())


def test_it_is_one_gang_with_the_update_as_its_coordinator():
    spec = read(manifest(mapper_resources="gpu=1,vcores=2")).spec
    update, mappers = spec.resource_requests()
    assert spec.minimum == 3 and (update.coordinator, mappers.coordinator) == (True, False)
    assert dict(update.resources) == {"vcores": 1, "memory": 512}
    assert dict(mappers.resources) == {"vcores": 2, "memory": 512, "gpu": 1}


def test_it_needs_one_update_and_a_mapper():
    assert "at least one Mapper" in refusal(manifest(mappers=0))
    twice = manifest()
    twice["spec"]["replicaSpecs"]["Update"]["replicas"] = 2
    assert "must be 1" in refusal(twice)


def test_the_key_reaches_a_task_in_a_file_and_no_other_way():
    for task in tasks(manifest(), env={messages.KEY_VARIABLE: "c0ffee"}).values():
        assert [file.content for file in task.files] == [b"c0ffee"]
        assert "c0ffee" not in str(task.containers)


def test_a_task_is_replaced_alone_and_promptly_until_one_gives_up():
    world = World()
    world.submit(manifest())
    for _ in range(5):
        world.run()
        world.exit("mapper-1", 1)
        world.wait(1)
    assert [world.starts(name) for name in ("update-0", "mapper-0", "mapper-1")] == [1, 1, 6]
    world.run()
    world.exit("mapper-0", messages.FATAL_EXIT_CODE)
    assert world.state == "Failed"


@pytest.mark.parametrize(
    ("outcome", "cause", "evicted"),
    [
        (task_pb2.TASK_OUTCOME_EXITED, grant_pb2.STOP_CAUSE_UNSPECIFIED, False),
        (task_pb2.TASK_OUTCOME_STOPPED, grant_pb2.STOP_CAUSE_PREEMPTED, True),
        (task_pb2.TASK_OUTCOME_STOPPED, grant_pb2.STOP_CAUSE_NODE_LOST, True),
        (task_pb2.TASK_OUTCOME_LOST, grant_pb2.STOP_CAUSE_NODE_LOST, True),
    ],
)
def test_only_a_tasks_own_exit_counts_against_the_job(outcome, cause, evicted):
    status = {"state": task_pb2.TASK_STATE_ENDED, "outcome": outcome, "stop": {"cause": cause}}
    job = job_pb2.Job(replicas=[{"type": "Mapper", "attempts": [{"status": status}]}])
    assert hosting.roster(job).ended[1, 0].evicted == evicted
