"""A job that cannot be dealt with fails with its cause, and the others go on."""

import json
from dataclasses import replace

import pytest

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_MESSAGE_BYTES
from ganger.v1 import job_pb2, task_pb2
from ganger_common.identity import Identity, Role
from ganger_jobs.reconciler.storage import tables
from tests.jobs.reconciler import world as world_module
from tests.jobs.reconciler.manifests import manifest, replicas, single
from tests.jobs.reconciler.world import World


def run_another(world):
    world.submit(single(name="another"))
    world.grant()
    world.run()
    assert world.state == "Running"


@pytest.mark.parametrize(
    "error", [GangerError(Reason.INVALID_FILE, "ca.crt: unreadable"), KeyError("ca.crt")]
)
def test_a_job_whose_tasks_cannot_be_built_fails_alone(monkeypatch, error):
    def credentials(submitter, uid):
        raise error

    monkeypatch.setattr(world_module, "RULES", replace(world_module.RULES, credentials=credentials))
    world = World()
    world.submit(manifest("MPIJob", Launcher=replicas(1), Worker=replicas(2)))
    world.grant()
    world.run()
    assert world.state == "Failed" and "ca.crt" in world.job.conditions[-1].message
    world.obey()
    assert world.job.settled
    run_another(world)


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [
        (tables.SPECS, 2, b"[1, {}]"),
        (tables.LIVE_JOBS, 2, '{"from_the_future": 1}'),
        (tables.LIVE_JOBS, 3, b"\xff"),
        (tables.REPLICAS, 2, 99),
        (tables.TASKS, 1, b"\xff"),
    ],
)
def test_a_stored_job_that_cannot_be_read_fails_and_keeps_its_attempts(table, column, value):
    world = World()
    world.submit(single())
    world.grant()
    world.run()
    [(key, row)] = world.disk[table].items()
    world.disk[table][key] = (*row[:column], value, *row[column + 1 :])
    world.statuses.clear()
    world.restart()
    assert world.state == "Failed" and "cannot be read" in world.job.conditions[-1].message
    assert not world.demands and not world.tasks
    assert not any(world.disk[each] for each in (tables.SPECS, tables.REPLICAS, tables.TASKS))
    [history] = world.disk[tables.HISTORIES].values()
    assert job_pb2.Job.FromString(history[1]).replicas[0].attempts
    run_another(world)


def test_a_stored_task_that_fits_no_message_is_not_sent():
    world = World()
    world.submit(single())
    world.grant()
    [(key, (_, body))] = world.disk[tables.TASKS].items()
    world.disk[tables.TASKS][key] = key, body + task_pb2.Task(user="u" * 2**25).SerializeToString()
    world.restart()
    assert not world.tasks
    assert world.state == "Failed" and "over the limit" in world.job.conditions[-1].message


def test_a_stored_demand_that_fits_no_message_is_not_sent():
    world = World()
    world.submit(single())
    [(key, (_, submitter, body))] = world.disk[tables.SPECS].items()
    version, spec = json.loads(body)
    spec["groups"][0]["selector"]["a"] = ["a" * MAX_MESSAGE_BYTES]
    world.disk[tables.SPECS][key] = key, submitter, json.dumps([version, spec]).encode()
    world.restart()
    assert not world.demands
    assert world.state == "Failed" and "1,048,576 bytes" in world.job.conditions[-1].message


def test_a_large_job_starts_over_several_turns():
    world = World()
    world.submit(manifest("PyTorchJob", Worker=replicas(40, "x" * 100_000)))
    world.grant()
    assert 0 < len(world.started) < 40
    world.wait(0)
    assert len(world.started) == 40


def test_a_users_unfinished_jobs_take_only_so_much_memory(monkeypatch):
    monkeypatch.setattr(world_module, "RULES", replace(world_module.RULES, unfinished_jobs_mib=2))
    world, held = World(restarts=True), {"suspend": True}
    large = manifest("PyTorchJob", "j-", Worker=replicas(1000), run_policy=held)
    world.submit(large, caller=Identity("bob", Role.USER))
    world.submit(large)
    with pytest.raises(GangerError, match=r"alice's .* limits\.unfinished_jobs_mib"):
        world.submit(large)
    world.delete()
    assert world.submit(large)
