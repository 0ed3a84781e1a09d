"""Agents that cannot do their work: what counts against a node, and what puts off its loss."""

from ganger.v1 import nodes_pb2, task_pb2
from ganger.v1.agent_pb2 import AgentUpdate, NodeReport
from ganger_nodes.core.agents import FAILED_REGISTRATIONS, TAKEN_PORTS_BEFORE_QUARANTINE
from tests.nodes.rig import GIVEN_UP_AFTER, Rig, ended, running, snapshot


def busy():
    rig = Rig()
    rig.grant(1)
    rig.want("a", 1)
    rig.send(rig.agent, AgentUpdate(tasks=[running("a")], ping_time=rig.now))
    return rig


def dial(rig):
    """Send a snapshot and no more; return whether it got a lease."""
    rig.disconnect_agent()
    rig.agent = type(rig.agent)(rig.agent.kind, rig.agent.caller)
    report = NodeReport(name="n", address="192.0.2.2")
    update = AgentUpdate(frame=snapshot("agent-db"), agent="n", nodes=[report], ping_time=rig.now)
    update.tasks.append(running("a"))
    rig.send(rig.agent, update)
    return any(orders.HasField("lease") for orders in rig.sent[rig.agent])


def fail_launches(rig, count, **fields):
    for _ in range(count):
        rig.grant(number := rig.last_grant + 1)
        rig.want(f"t{number}", number)
        rig.report(ended(f"t{number}", task_pb2.TASK_OUTCOME_NODE_FAULT, **fields))


def report_fault(rig, fault):
    rig.send(rig.agent, AgentUpdate(nodes=[NodeReport(name="n", fault=fault)]))


def test_an_agent_that_only_ever_dials_is_given_up_once_its_last_lease_is_over():
    rig = busy()
    assert all(dial(rig) for _ in range(FAILED_REGISTRATIONS))
    for second in range(2 * GIVEN_UP_AFTER):
        assert not dial(rig)
        assert not rig.capacity().schedulable
        assert "never completes its registration" in rig.core.get_node("n").state_reason
        assert rig.ends() == ({1: False} if second >= GIVEN_UP_AFTER else {})
        rig.settle(1)
    assert rig.core.get_node("n").state == nodes_pb2.NODE_STATE_LOST
    assert not dial(rig)
    assert not rig.assigned()
    rig.send(rig.agent, AgentUpdate(ping_time=rig.now))
    assert rig.core.get_node("n").state == nodes_pb2.NODE_STATE_CLEANING
    rig.report(ended("a"))
    assert rig.capacity().schedulable


def test_one_that_completes_its_registration_in_time_keeps_its_tasks():
    rig = busy()
    for _ in range(GIVEN_UP_AFTER // 2):
        dial(rig)
        rig.settle(1)
    dial(rig)
    for _ in range(GIVEN_UP_AFTER):
        rig.send(rig.agent, AgentUpdate(ping_time=rig.now))
        assert rig.sent[rig.agent][-1].lease.ping_time == rig.now
        rig.settle(1)
    assert (rig.ends(), rig.capacity().schedulable) == ({}, True)


def test_a_node_that_says_why_it_fails_comes_back_as_soon_as_it_is_mended():
    rig = Rig()
    fail_launches(rig, 5)
    report_fault(rig, "the disk is full")
    fail_launches(rig, 5)
    assert rig.core.get_node("n").state_reason == "the disk is full"
    report_fault(rig, "")
    fail_launches(rig, 4)
    assert rig.capacity().schedulable


def test_a_run_of_ports_that_some_task_holds_is_passed_over():
    rig = Rig()
    fail_launches(rig, TAKEN_PORTS_BEFORE_QUARANTINE - 1, port_taken=True)
    assert rig.capacity().schedulable
    fail_launches(rig, 1, port_taken=True)
    assert not rig.capacity().schedulable
