import pytest

from ganger import GangerError, Reason
from ganger.v1 import grant_pb2, nodes_pb2, task_pb2
from ganger.v1.scheduler_pb2 import GrantUpdate
from ganger_common.core.interface import Link
from ganger_common.identity import Identity, Role
from ganger_nodes.core.core import OWNER, WATCH
from ganger_nodes.core.tables import GRANT_ENDS, TASKS
from tests.nodes.rig import GIVEN_UP_AFTER, LOST_AFTER, Rig, ended, running, snapshot

KEEP = task_pb2.KEEP_GRANT_UNLESS_SUCCEEDED


@pytest.fixture
def rig():
    return Rig()


@pytest.fixture
def busy(rig):
    rig.grant(1)
    rig.want("a", 1, keep_grant=KEEP)
    rig.report(running("a"))
    return rig


def test_a_task_that_comes_before_its_grant_waits_for_it(rig):
    rig.want("a", 1)
    assert rig.assigned() == []
    rig.grant(1)
    assert rig.assigned() == ["a"]


def test_a_task_never_starts_on_a_revoked_grant(rig):
    rig.grant(1)
    rig.revoke(1)
    rig.want("a", 1)
    assert rig.assigned() == []
    assert rig.ends() == {1: False}
    assert rig.status("a").stop.cause == grant_pb2.STOP_CAUSE_PREEMPTED


def test_a_task_ends_if_its_grant_came_and_went_unseen(rig):
    rig.want("a", 7)
    rig.last_grant = 7
    rig.connect_scheduler()
    assert rig.status("a").outcome == task_pb2.TASK_OUTCOME_STOPPED


def test_room_is_freed_only_when_the_victim_has_ended(busy):
    busy.revoke(1, kill_time=1015)
    assert busy.heard(busy.agent, "assignments")[-1].task.stop.grace_seconds == 15
    assert busy.ends() == {}
    stop = grant_pb2.Stop(cause="STOP_CAUSE_PREEMPTED")
    busy.report(ended("a", task_pb2.TASK_OUTCOME_STOPPED, exit_code=0, stop=stop))
    assert busy.ends() == {1: False}


def test_an_exit_before_the_stop_leaves_the_slot_done(busy):
    busy.revoke(1)
    busy.report(ended("a", exit_code=0))
    assert busy.ends() == {1: True}


def test_a_kept_grant_runs_one_task_at_a_time(busy):
    busy.want("b", 1, keep_grant=KEEP)
    assert busy.assigned() == ["a"]
    busy.report(ended("a", exit_code=1))
    assert (busy.assigned(), busy.ends()) == (["a", "b"], {})


def test_an_end_is_repeated_after_a_restart_until_each_peer_has_it(busy):
    busy.report(ended("a", exit_code=0))
    busy.restart()
    busy.connect_scheduler()
    busy.connect_owner()
    busy.connect_agent()
    assert (busy.ends(), busy.status("a").exit_code, busy.assigned()) == ({1: True}, 0, [])
    busy.send(busy.scheduler, GrantUpdate(removed_grants=[1]))
    busy.send(busy.owner, nodes_pb2.TasksWanted(removed_tasks=["a"]))
    assert (busy.disk[TASKS], busy.disk[GRANT_ENDS]) == ({}, {})


def test_a_restart_stops_nothing_before_the_scheduler_has_spoken(busy):
    busy.restart()
    busy.connect_owner()
    busy.connect_agent([running("a")])
    [assignment] = busy.heard(busy.agent, "assignments")
    assert not assignment.task.HasField("stop")


def test_lost_is_final_and_the_node_waits_for_its_stale_tasks(busy):
    busy.disconnect_agent()
    busy.settle(LOST_AFTER + 1)
    assert busy.status("a").state == task_pb2.TASK_STATE_RUNNING
    busy.settle(GIVEN_UP_AFTER - LOST_AFTER - 1)
    assert busy.status("a").outcome == task_pb2.TASK_OUTCOME_LOST
    assert busy.capacity().gone
    busy.connect_agent([running("a")])
    assert (busy.assigned(), busy.capacity().schedulable) == ([], False)
    busy.report(ended("a", exit_code=0))
    assert busy.capacity().schedulable
    assert busy.status("a").outcome == task_pb2.TASK_OUTCOME_LOST


def test_a_grant_made_before_the_loss_is_void_after_the_return(rig):
    late = rig.make_grant(1)
    rig.disconnect_agent()
    rig.settle(GIVEN_UP_AFTER)
    rig.connect_agent()
    rig.want("a", 1)
    rig.send(rig.scheduler, GrantUpdate(grants=[late]))
    assert rig.assigned() == []
    assert rig.status("a").stop.cause == grant_pb2.STOP_CAUSE_NODE_LOST


def test_the_earliest_stop_wins_and_the_first_cause_stands(rig):
    def order(**stop):
        rig.want("a", 1, grace_seconds=10**8, stop=stop)
        stop = rig.heard(rig.agent, "assignments")[-1].task.stop
        return stop.message, stop.grace_seconds

    rig.grant(1)
    rig.want("a", 1, grace_seconds=10**8)
    assert order(message="first") == ("first", 600)
    rig.settle(100)
    assert order(grace_seconds=550) == ("first", 600)
    assert order(kill_time=rig.now + 20) == ("first", 20)
    rig.settle(100)
    assert order(grace_seconds=0) == ("first", 0)


def test_a_task_that_the_agent_forgot_is_lost_and_not_started_again(busy):
    busy.connect_agent()
    assert busy.assigned() == []
    assert busy.status("a").outcome == task_pb2.TASK_OUTCOME_LOST


def test_a_node_where_every_launch_fails_is_quarantined(rig):
    for number in range(1, 6):
        assert rig.capacity().schedulable
        rig.grant(number)
        rig.want(f"t{number}", number)
        rig.report(ended(f"t{number}", task_pb2.TASK_OUTCOME_NODE_FAULT, message="disk full"))
    assert not rig.capacity().schedulable
    assert "disk full" in rig.core.get_node("n").state_reason
    rig.core.admin.undrain(nodes_pb2.UndrainNodesRequest(nodes=["n"]), rig.now)
    rig.settle()
    assert rig.capacity().schedulable


def test_a_client_runs_as_itself_and_only_on_its_own_grants(rig):
    rig.grant(1)
    rig.grant(2, owner="eve/mine")
    client = Link(OWNER, Identity("eve", Role.USER))
    tasks = [task_pb2.Task(id=f"t{n}", grant_id=n, user="root", admin=True) for n in (1, 2)]
    rig.send(client, nodes_pb2.TasksWanted(frame=snapshot(""), owner="mine", tasks=tasks))
    [assignment] = rig.heard(rig.agent, "assignments")
    assert (assignment.task.id, assignment.task.user, assignment.task.admin) == ("t2", "eve", False)
    assert rig.ends() == {}


@pytest.mark.parametrize(
    ("connect", "reason"),
    [
        (lambda rig: rig.connect_scheduler("another"), Reason.WRONG_DATABASE),
        (lambda rig: rig.connect_agent(database="another"), Reason.ALREADY_EXISTS),
        (lambda rig: rig.connect_agent(name="m"), Reason.FORBIDDEN),
    ],
)
def test_a_peer_that_is_not_the_known_one_is_refused(busy, connect, reason):
    with pytest.raises(GangerError) as refusal:
        connect(busy)
    assert refusal.value.reason is reason
    assert busy.core.get_node("n").tenants[0].grant_id == 1


def test_a_new_stream_fences_the_old(rig):
    old = rig.owner
    rig.connect_owner()
    assert rig.sent[old][-1].reason is Reason.FENCED
    with pytest.raises(GangerError):
        rig.send(old, nodes_pb2.TasksWanted(tasks=[task_pb2.Task(id="a", grant_id=1)]))


def test_a_watcher_hears_of_a_task_that_starts_or_ends_on_a_grant(rig):
    watcher = Link(WATCH, Identity("ann", Role.USER))
    rig.send(watcher, nodes_pb2.WatchNodesRequest())
    rig.grant(1)
    rig.want("a", 1, name="worker-0", keep_grant=KEEP)
    rig.report(ended("a", exit_code=1))
    seen = [[tenant.task for tenant in node.tenants] for node in rig.heard(watcher, "nodes")]
    assert seen == [[], [""], ["worker-0"], [""]]
