"""Conditions, timers, suspension and the end of a job."""

import pytest

from ganger.errors import GangerError
from ganger.v1 import demand_pb2
from ganger_jobs.reconciler.model.events import FIRST_EVENTS, MAX_EVENTS
from ganger_jobs.reconciler.model.replica import MAX_ATTEMPTS_KEPT
from ganger_jobs.reconciler.storage import tables
from tests.jobs.reconciler.manifests import ddp, manifest, replicas, single, with_servers
from tests.jobs.reconciler.world import World


def test_conditions_and_counts_have_kubeflows_shape(world):
    world.submit(with_servers())
    assert (world.conditions, world.counts) == (["Created"], {"PS": {}, "Worker": {}})
    world.run()
    assert world.counts == {"PS": {"active": 1}, "Worker": {"active": 2}}
    world.wait(5)
    world.exit("worker-0", 0)
    assert [(c.reason, c.status, c.transition_time) for c in world.job.conditions] == [
        ("TFJobCreated", True, 1000),
        ("TFJobRunning", False, 1005),
        ("TFJobSucceeded", True, 1005),
    ]
    assert world.counts == {"PS": {"succeeded": 1}, "Worker": {"succeeded": 2}}
    assert (world.job.start_time, world.job.completion_time) == (1000, 1005)
    assert (world.stopping, world.job.settled) == (["ps-0", "worker-1"], False)
    world.obey()
    assert world.job.settled
    world.assert_nothing_left()


def test_nothing_starts_before_the_whole_gang_has_room(world):
    world.submit(ddp())
    world.grant("master-0", "worker-0")
    assert not world.started
    assert world.core.explain(world.entry(), world.now) == world.uid


def test_the_deadline_counts_waiting_and_the_time_limit_does_not(world):
    world.submit(single(run_policy={"activeDeadlineSeconds": 30}))
    assert world.demands[world.uid].time_limit_seconds == 30
    world.wait(30)
    assert "deadline of 30s" in world.job.conditions[-1].message
    world.submit(single(name="limited"), time_limit_seconds=10)
    world.wait(100)
    world.run()
    world.wait(9)
    assert world.state == "Running"
    world.wait(1)
    assert (world.state, world.stopping) == ("Failed", ["worker-0"])


def test_the_time_limit_starts_again_after_an_eviction_but_not_after_a_retry(world):
    world.submit(single(), time_limit_seconds=10)
    world.run()
    world.wait(8)
    world.revoke("worker-0")
    world.obey()
    world.run()
    world.wait(8)
    world.exit("worker-0", 1)
    assert world.state == "Restarting"
    world.wait(2)
    assert world.state == "Failed"


@pytest.mark.parametrize(("lost", "ends"), [(["worker-0"], 1000), (["master-0", "worker-0"], 1900)])
def test_the_time_limit_starts_again_only_with_a_new_run_of_the_scheduler(world, lost, ends):
    world.submit(ddp(workers=1), time_limit_seconds=1000)
    world.run()
    world.wait(900)
    for replica in lost:
        world.lose(replica)
    world.obey()
    world.run()
    world.wait(ends - 901)
    assert world.state == "Running"
    world.wait(1)
    assert "time limit" in world.job.conditions[-1].message


@pytest.mark.parametrize("finishes", [False, True])
def test_an_evaluator_gets_a_bounded_wait(world, finishes):
    world.submit(manifest("TFJob", Chief=replicas(), PS=replicas(), Evaluator=replicas()))
    world.run()
    world.exit("chief-0", 0)
    world.obey()
    world.wait(59)
    assert (world.state, world.live, len(world.grants)) == ("Succeeded", ["evaluator-0"], 1)
    assert not world.stopping
    world.exit("evaluator-0", 1) if finishes else world.wait(1)
    world.obey()
    assert world.state == "Succeeded"
    world.assert_nothing_left()


@pytest.mark.parametrize("finishes", [True, False])
def test_ranks_end_by_themselves_after_the_leader_within_a_bound(world, finishes):
    world.submit(ddp(workers=1))
    world.run()
    world.exit("master-0", 0)
    world.obey()
    world.wait(1799)
    assert (world.state, world.live, world.stopping) == ("Succeeded", ["worker-0"], [])
    assert (world.job.finishing, world.counts["Worker"]) == (1, {"active": 1})
    world.exit("worker-0", 0) if finishes else world.wait(1)
    world.obey()
    assert world.counts["Worker"] == ({"succeeded": 1} if finishes else {"failed": 1})
    assert (world.state, world.job.finishing) == ("Succeeded", 0)
    world.assert_nothing_left()


@pytest.mark.parametrize(("policy", "stopped"), [({}, 2), ({"cleanPodPolicy": "None"}, 1)])
def test_servers_are_stopped_at_once(world, policy, stopped):
    groups = {"Chief": replicas(), "PS": replicas(), "Worker": replicas()}
    world.submit(manifest("TFJob", run_policy=policy, **groups))
    world.run()
    world.exit("chief-0", 0)
    assert sorted(world.stopping) == ["ps-0", "worker-0"][:stopped]


def test_suspending_frees_everything_and_stops_the_clocks(world):
    world.submit(ddp(policy="Never", run_policy={"activeDeadlineSeconds": 30}))
    world.run()
    world.suspend()
    assert world.conditions == ["Created", "not Running", "Suspended"]
    assert (world.counts, world.demands) == ({"Master": {}, "Worker": {}}, {})
    world.exit("worker-0", 1)
    world.obey()
    world.wait(1000)
    assert (world.state, world.job.settled) == ("Suspended", True)
    assert world.core.explain(world.entry(), world.now).remedy == "ganger resume j"
    world.resume()
    assert world.job.conditions[-1].reason == "PyTorchJobResumed"
    assert (world.job.start_time, world.job.settled) == (world.now, False)
    world.run()
    assert (world.conditions, world.job.retries) == (["Created", "not Suspended", "Running"], 0)


def test_a_job_that_is_resumed_at_once_waits_for_its_old_tasks(world):
    world.submit(with_servers("Never"))
    world.run()
    world.suspend()
    world.resume()
    world.grant()
    assert len(world.started) == 3
    world.exit("worker-1", 1)
    world.obey()
    world.run()
    assert (world.state, len(world.started), world.job.retries) == ("Running", 6, 0)


def test_a_job_may_be_born_suspended_and_changes_repeat_harmlessly(world):
    world.submit(single(run_policy={"suspend": True}))
    world.suspend()
    assert (world.conditions, world.demands) == (["Created", "Suspended"], {})
    world.resume()
    world.resume()
    world.run()
    world.exit("worker-0", 0)
    with pytest.raises(GangerError, match="has succeeded, so it cannot be suspended"):
        world.suspend()


def test_a_success_that_came_just_before_the_suspension_stands(world):
    world.submit(single())
    world.run()
    world.suspend()
    world.exit("worker-0", 0)
    assert world.conditions == ["Created", "not Running", "not Suspended", "Succeeded"]


def test_deleting_a_running_job_leaves_nothing(world):
    world.submit(ddp())
    world.run()
    world.delete()
    assert len(world.stopping) == 3
    world.obey()
    world.assert_nothing_left()
    assert not any(world.disk[t] for t in (tables.JOBS, tables.MANIFESTS, tables.HISTORIES))


def test_a_later_verdict_names_the_queue_or_fails_the_job(world):
    world.submit(single())
    world.verdict(queue="root.a", priority=3, warnings=["no node is large enough"])
    assert (world.job.queue, world.job.priority) == ("root.a", 3)
    assert [event.reason for event in world.events] == ["Created", "Warning"]
    world.verdict(demand_pb2.DEMAND_STATE_EXPIRED, message="past the queue's lifetime")
    assert (world.state, world.job.conditions[-1].message) == (
        "Failed",
        "past the queue's lifetime",
    )
    world.assert_nothing_left()


def test_a_crash_loop_keeps_a_bounded_history():
    world = World()
    world.submit(single())
    for _ in range(MAX_EVENTS):
        world.run()
        world.exit("worker-0", 1)
        world.wait(300)
    job = world.core.registry.jobs[world.uid]
    [replica] = job.describe(replicas=True).replicas
    assert (len(world.events), len(replica.attempts)) == (MAX_EVENTS, MAX_ATTEMPTS_KEPT + 1)
    assert replica.attempts[-1].number == MAX_EVENTS
    for size in (1, 20, 150):
        pages = [job.events.page(0, size)]
        while token := pages[-1].next_page_token:
            pages.append(job.events.page(int(token), size))
        assert [event for page in pages for event in page.events] == world.events


def test_the_first_attempt_and_the_first_failure_outlast_a_crash_loop():
    world = World()
    world.submit(single())
    for _ in range(30):
        world.run()
        world.lose("worker-0")
    for code in [7, *[1] * 100]:
        world.run()
        world.exit("worker-0", code)
        world.wait(300)
        world.restart()
    job = world.core.registry.jobs[world.uid]
    [replica] = job.describe(replicas=True).replicas
    assert [each.number for each in replica.attempts] == [0, 30, *range(112, 132)]
    events = job.events.kept.events
    failure, gap = events[FIRST_EVENTS : FIRST_EVENTS + 2]
    assert events[0].reason == "Created" and "exited with code 7" in failure.message
    assert (gap.reason, gap.message.split()[0]) == ("Omitted", str(job.events.dropped))
