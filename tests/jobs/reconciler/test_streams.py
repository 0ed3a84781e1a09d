"""Peers that are away or out of step, watchers, and the cost of a change."""

import pytest

from ganger.errors import GangerError, Reason
from ganger.v1 import grant_pb2, job_pb2, jobs_pb2, scheduler_pb2
from ganger_common.core.interface import Link
from ganger_jobs.reconciler.model.job import Job
from ganger_jobs.reconciler.storage import tables
from tests.jobs.reconciler.manifests import ddp, manifest, replicas, single
from tests.jobs.reconciler.world import World


@pytest.fixture
def world():
    return World()


@pytest.mark.parametrize("peers", [("nodes", "scheduler"), ("scheduler", "nodes")])
def test_nothing_is_judged_before_both_peers_are_heard(world, peers):
    world.submit(single(run_policy={"activeDeadlineSeconds": 5}))
    world.run()
    world.restart(peers=())
    world.exit("worker-0", 0)
    world.now += 60
    world.connect(peers[0])
    assert world.state == "Running"
    assert world.core.explain(world.entry(), world.now).reason == "SERVICE_AWAY"
    world.connect(peers[1])
    assert (world.state, world.starts("worker-0")) == ("Succeeded", 1)
    world.assert_nothing_left()


def test_changes_made_while_the_peers_are_away_reach_them_in_snapshots(world):
    world.submit(ddp())
    world.run()
    world.restart(peers=())
    world.delete()
    [new] = world.submit(single())
    world.restart()
    assert not world.demands
    assert "had its name" in world.core.explain(world.entry(), world.now).message
    world.obey()
    assert (list(world.demands), world.tasks) == ([new.uid], {})


def test_a_decision_that_was_stored_but_never_announced_is_announced_later(world):
    world.submit(single())
    world.grant()
    [task] = world.started
    world.tasks.clear()
    world.started.clear()
    world.restart()
    assert world.started == [task]


def test_a_peer_with_another_database_is_refused(world):
    world.submit(single())
    world.run()
    world.restart(peers=["nodes"])
    world.grants.clear()
    with pytest.raises(GangerError) as refusal:
        world.connect("scheduler", database="empty")
    assert (refusal.value.reason, world.state) == (Reason.WRONG_DATABASE, "Running")


def test_a_grant_for_no_known_slot_is_released(world):
    world.submit(single())
    strays = [
        grant_pb2.Grant(id=7, demand_id="gone", request_id="Worker"),
        grant_pb2.Grant(id=8, demand_id=world.uid, request_id="Worker", index=1),
    ]
    world.tell("scheduler", scheduler_pb2.GrantUpdate(grants=strays))
    assert (world.released, world.started) == ([7, 8], [])


def test_old_news_of_a_grant_does_not_bring_it_back(world):
    world.submit(single())
    world.run()
    old_news = scheduler_pb2.GrantUpdate(grants=world.grants.values())
    world.lose("worker-0")
    world.tell("scheduler", old_news)
    world.delete()
    world.assert_nothing_left()


def test_a_watcher_hears_of_its_jobs_only_and_last_that_they_are_settled(world):
    world.submit(single(name="other", run_policy={"suspend": True}))
    world.submit(single())
    link = Link("watch")
    world.core.received(link, jobs_pb2.WatchJobsRequest(jobs=[{"uid": world.uid}]), world.now)
    world.run()
    world.exit("worker-0", 0)
    assert [(job.name, job.state, job.settled) for u in world.heard[link] for job in u.jobs] == [
        ("j", job_pb2.JOB_STATE_PENDING, False),
        ("j", job_pb2.JOB_STATE_RUNNING, False),
        ("j", job_pb2.JOB_STATE_SUCCEEDED, False),
        ("j", job_pb2.JOB_STATE_SUCCEEDED, True),
    ]


def test_a_change_to_one_replica_of_a_large_job_touches_only_that_one(world, monkeypatch):
    elastic = {"elasticPolicy": {"minReplicas": 1, "maxReplicas": 300}}
    world.submit(manifest("PyTorchJob", spec=elastic, Worker=replicas(300)))
    world.run()
    link = Link("watch")
    world.core.received(link, jobs_pb2.WatchJobsRequest(replicas=True), world.now)
    world.step()
    visited, index = set(), Job.index
    monkeypatch.setattr(Job, "index", lambda job, one: (visited.add(one.name), index(job, one)))
    monkeypatch.setattr(Job, "of_type", None)
    world.exit("worker-7", 1)
    written = {table: len(rows) for table, rows in world.last.writes.items()}
    assert written == dict.fromkeys(
        [tables.REPLICAS, tables.TASKS, tables.LIVE_JOBS, tables.JOBS], 1
    )
    assert [link.kind for link, _ in world.last.messages] == ["nodes"]
    world.wait(1)
    assert (visited, world.starts("worker-7")) == ({"j-worker-7"}, 2)
    assert world.heard[link][-1].jobs[0].replicas[7].attempts[0].status.exit_code == 1


def test_an_idle_or_restarted_core_writes_nothing(world):
    world.submit(ddp())
    world.run()
    world.restart()
    assert not world.last.writes and world.deadline is None
