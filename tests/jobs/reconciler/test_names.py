"""Names, also of jobs that are no longer in memory."""

import re

import pytest

from ganger.errors import GangerError, Reason
from ganger.v1.jobs_pb2 import JobRef
from ganger_common.identity import Identity, Role
from ganger_jobs.reconciler import submissions
from ganger_jobs.reconciler.storage.registry import LOOKUP_SECONDS, ArchiveRows
from tests.jobs.reconciler.manifests import single
from tests.jobs.reconciler.world import World

BOB = Identity("bob", Role.USER)


def finish(world):
    world.run()
    world.exit("worker-0", 0)


def names(world):
    return sorted(entry.job.name for entry in world.found().by_uid.values())


@pytest.mark.parametrize("finished", [False, True])
def test_a_taken_name_refuses_the_whole_batch_and_offers_replace(world, finished):
    [old] = world.submit(single())
    finish(world) if finished else world.run()
    with pytest.raises(GangerError, match="--replace") as refusal:
        world.submit(single(name="other"), single())
    world.step()
    assert (refusal.value.reason, names(world)) == (Reason.ALREADY_EXISTS, ["j"])
    [new] = world.submit(single(), replace=True)
    world.obey()
    assert list(world.found().by_uid) == list(world.demands) == [new.uid] != [old.uid]


def test_only_those_who_control_a_job_may_replace_it(world):
    world.submit(single())
    world.verdict(queue="root.a")
    with pytest.raises(GangerError, match="bob may not replace job j"):
        world.submit(single(), caller=BOB, queues=["root.b"], replace=True)
    world.submit(single(), caller=BOB, queues=["root.a"], replace=True)
    assert world.job.user == "bob"


def test_a_rehearsal_changes_nothing(world):
    [old] = world.submit(single())
    rehearsed = world.submit(single(), single(name="k"), replace=True, validate_only=True)
    assert [job.name for job in rehearsed] == ["j", "k"]
    assert list(world.found().by_uid) == list(world.demands) == [old.uid]


def test_generated_names_avoid_each_other(world, monkeypatch):
    monkeypatch.setattr(submissions, "_LETTER_OF_BYTE", b"bc" * 128)
    for _ in range(4):
        world.submit(single(name="run-"), single(name="run-"))
    assert len(set(names(world))) == 8
    assert all(re.fullmatch("run-[bc]{5}", name) for name in names(world))


def test_a_name_without_a_namespace_means_the_default_or_the_only_one(world):
    def submit(namespace):
        world.submit(single() | {"metadata": {"name": "j", "namespace": namespace}})

    def find():
        return world.core.registry.find(JobRef(name="j"), world.found()).job.namespace

    submit("vision")
    finish(world)
    assert find() == "vision"
    submit("speech")
    with pytest.raises(GangerError, match="speech, vision"):
        find()
    submit("default")
    assert find() == "default"


def test_a_look_up_that_is_out_of_date_is_not_believed():
    world = World()
    world.submit(single())
    finish(world)
    with pytest.raises(GangerError, match="already exists"):
        world.submit(single(), found=ArchiveRows())
    before_the_deletion = world.found()
    world.delete()
    world.submit(single(), found=before_the_deletion)
    assert world.state == "Pending"


def test_a_finished_job_soon_leaves_memory():
    world = World()
    world.submit(single())
    finish(world)
    registry = world.core.registry
    # What is only remembered may be forgotten while a look-up for other jobs is under way.
    assert registry.entry(world.uid, ArchiveRows()) and not registry.is_live(JobRef(name="j"))
    for _ in range(2):
        world.step()
        world.wait(LOOKUP_SECONDS + 1)
    assert registry.entry(world.uid, ArchiveRows()) is None
    assert world.entry().job.settled
