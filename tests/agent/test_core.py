"""The agent's decisions, with no process behind them."""

import pytest

from ganger.errors import GangerError, Reason
from ganger.v1 import grant_pb2
from ganger.v1 import task_pb2 as pb
from ganger.v1.agent_pb2 import AgentOrders, Assignment, NodeReport
from ganger_agent.core import AgentCore
from ganger_agent.runtime import Adopt, Ended, Extension, Lease, Order, Signal, Start
from ganger_common.core.interface import Link, Stored

PREEMPTED = {"cause": grant_pb2.STOP_CAUSE_PREEMPTED}


def assignment(**fields):
    return Assignment(task={"id": "t", "grace_seconds": 30} | fields, grant={"node": "n"})


class Agent:
    """A core, with a dict for its disk."""

    def __init__(self):
        self.disk = {}
        self.boot(0)
        self.attach(0)

    def boot(self, now, boot_id="first"):
        stored = Stored("agent", {table: list(rows.values()) for table, rows in self.disk.items()})
        nodes = [NodeReport(name="n")]
        self.core = AgentCore(stored, now, name="n", nodes=nodes, boot_id=boot_id)
        return self.turn(now)

    def attach(self, now, *assignments, database_id="nodes"):
        self.link = Link("nodes")
        self.core.dialled(self.link, now)
        frame = {"snapshot": True, "database_id": database_id}
        return self.order(now, *assignments, frame=frame, lease={"ping_time": now, "seconds": 60})

    def order(self, now, *assignments, **fields):
        self.core.received(self.link, AgentOrders(assignments=assignments, **fields), now)
        return self.turn(now)

    def end(self, now, **fields):
        self.core.observed(Ended("t", pb.TASK_OUTCOME_EXITED, exit_code=0, **fields), now)
        self.turn(now)
        return self.sent[-1].tasks[-1]

    def turn(self, now):
        self.deadline = self.core.advance(now)
        decisions = self.core.out.take()
        for table, rows in decisions.writes.items():
            kept = self.disk.get(table, {}) | rows
            self.disk[table] = {key: row for key, row in kept.items() if row is not None}
        self.sent = [message for _, message in decisions.messages]
        self.orders = [order for order in decisions.effects if isinstance(order, Order)]
        return [order for order in decisions.effects if isinstance(order, Start | Adopt | Signal)]


def test_a_task_is_started_once_however_often_it_is_assigned():
    agent = Agent()
    assert agent.order(1, assignment(), assignment()) == [Start(assignment())]
    assert agent.attach(2, assignment()) == []
    assert agent.boot(3) == [Adopt(assignment(), may_start=True)]
    assert agent.attach(4, assignment()) == []


def test_nothing_is_started_after_a_reboot_that_may_have_hidden_its_start():
    agent = Agent()
    agent.order(1, assignment())
    assert agent.boot(2, boot_id="second") == [Adopt(assignment(), may_start=False)]


def test_the_first_cause_and_the_earliest_kill_time_hold_across_a_restart():
    agent = Agent()
    agent.order(1, assignment())
    assert agent.order(10, assignment(stop=PREEMPTED)) == [Signal("t", 40)]
    assert agent.order(11, assignment(stop=PREEMPTED), assignment(stop={"grace_seconds": 39})) == []
    assert agent.order(12, assignment(stop={"grace_seconds": 8})) == [Signal("t", 20)]
    assert agent.boot(13) == [Adopt(assignment(), may_start=False), Signal("t", 20)]
    agent.attach(14, assignment(stop={"grace_seconds": 8}))
    assert agent.end(21, end_time=20).stop.cause == grant_pb2.STOP_CAUSE_PREEMPTED


@pytest.mark.parametrize(
    ("end_time", "signalled", "outcome"),
    [
        (9.999, False, pb.TASK_OUTCOME_EXITED),
        (10.001, False, pb.TASK_OUTCOME_STOPPED),
        (5, True, pb.TASK_OUTCOME_STOPPED),  # The clock was set back.
    ],
)
def test_an_exit_stands_only_if_it_came_before_the_stop(end_time, signalled, outcome):
    agent = Agent()
    agent.order(1, assignment())
    agent.order(10, assignment(stop=PREEMPTED))
    status = agent.end(11, end_time=end_time, signalled=signalled)
    assert (status.outcome, status.exit_code) == (outcome, 0)


def test_a_result_is_sent_again_until_the_task_is_removed():
    agent = Agent()
    agent.order(1, assignment(files=[{"name": "token", "content": b"secret"}]))
    status = agent.end(2)
    assert "secret" not in repr(agent.disk)
    assert agent.boot(3) == []
    agent.attach(4, assignment())
    assert list(agent.sent[0].tasks) == [status]
    agent.order(5, removed_tasks=["t", "unknown"])
    agent.boot(6)
    agent.attach(7)
    assert not agent.sent[0].tasks


def test_a_nodes_service_with_another_database_is_refused():
    agent = Agent()
    agent.order(1, assignment())
    agent.boot(2)
    with pytest.raises(GangerError) as caught:
        agent.attach(3, database_id="empty")
    assert caught.value.reason == Reason.WRONG_DATABASE
    assert agent.turn(3) == []


def test_a_grace_period_is_counted_here_whatever_the_heads_clock_says():
    agent = Agent()
    agent.order(1, assignment())
    stop = PREEMPTED | {"kill_time": -3600, "grace_seconds": 15}
    assert agent.order(10, assignment(stop=stop)) == [Signal("t", 25)]


def test_an_agent_pings_and_passes_on_each_lease_as_of_its_ping():
    agent = Agent()
    agent.turn(agent.deadline)
    assert agent.sent[-1].ping_time == 10
    agent.order(500, lease={"ping_time": 10, "seconds": 60})
    assert agent.orders == [Lease(10, 60)]


@pytest.mark.parametrize(("refusals", "kill_time"), [([50, 100], 180), ([50, 120], 0), ([], 0)])
def test_a_task_that_may_have_been_replaced_is_killed_before_any_lease(refusals, kill_time):
    agent = Agent()
    agent.order(1, assignment())
    agent.core.closed(agent.link, 2)
    for time in refusals:
        agent.core.saw_nodes_down(time, time)
        agent.turn(time)
        assert agent.orders == [Extension(time)]
    agent.attach(150)
    assert agent.orders == [Signal("t", kill_time), Lease(150, 60)]
