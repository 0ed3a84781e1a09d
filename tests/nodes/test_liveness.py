"""When the tasks of a node that is out of reach are given up."""

import pytest

from ganger import GangerError
from ganger.v1 import nodes_pb2
from ganger.v1.agent_pb2 import AgentUpdate
from tests.nodes.rig import GIVEN_UP_AFTER, LOST_AFTER, Rig, running


def busy(**report):
    rig = Rig()
    rig.grant(1)
    rig.want("a", 1)
    rig.connect_agent([running("a")], **report)
    return rig


def other(rig, name, address):
    """Connect another agent, and return its link."""
    own = rig.agent
    rig.connect_agent(name=name, scope=name, database=name, address=address)
    link, rig.agent = rig.agent, own
    return link


def wait(rig, seconds):
    for _ in range(seconds):
        rig.settle(1)


def remove(rig, **options):
    rig.core.admin.remove(nodes_pb2.RemoveNodesRequest(nodes=["n"], **options), rig.now)
    rig.settle()


def test_a_ping_gets_a_lease_and_an_agent_that_stops_pinging_is_dropped():
    rig = busy()
    rig.send(rig.agent, AgentUpdate(ping_time=7))
    lease = rig.sent[rig.agent][-1].lease
    assert (lease.ping_time, lease.seconds) == (7, LOST_AFTER)
    wait(rig, LOST_AFTER + GIVEN_UP_AFTER)
    assert isinstance(rig.sent[rig.agent][-1], GangerError)
    assert rig.ends() == {1: False}


def test_a_longer_lease_from_before_is_waited_out():
    rig = busy(fence_seconds=500)
    rig.disconnect_agent()
    wait(rig, 505)
    assert rig.ends() == {}
    wait(rig, 10)
    assert rig.ends() == {1: False}


def test_a_service_that_was_held_up_gives_its_agents_their_time_again():
    rig = busy()
    rig.disconnect_agent()
    rig.settle(3600)
    assert rig.ends() == {}
    wait(rig, GIVEN_UP_AFTER)
    assert rig.ends() == {1: False}


def test_a_head_that_hears_no_other_host_gives_up_none():
    rig = busy(address="192.0.2.2")
    other(rig, "on-the-head", "127.0.0.1")
    rig.core.closed(other(rig, "far", "192.0.2.3"), rig.now)
    rig.disconnect_agent()
    wait(rig, 600)
    assert rig.ends() == {}
    assert "may be the head's" in rig.core.get_node("n").state_reason
    other(rig, "far", "192.0.2.3")
    wait(rig, LOST_AFTER)
    assert rig.ends() == {}
    wait(rig, GIVEN_UP_AFTER - LOST_AFTER)
    assert rig.ends() == {1: False}


def test_a_head_that_is_back_just_in_time_waits_for_the_hosts_behind_the_first():
    rig = busy(address="192.0.2.2")
    rig.core.closed(other(rig, "far", "192.0.2.3"), rig.now)
    rig.disconnect_agent()
    wait(rig, GIVEN_UP_AFTER - 1)
    other(rig, "far", "192.0.2.3")
    wait(rig, 5)
    assert rig.ends() == {}


def test_the_only_other_host_is_given_up_for_the_heads_own_agent():
    rig = busy(address="192.0.2.2")
    other(rig, "on-the-head", "127.0.0.1")
    rig.disconnect_agent()
    wait(rig, GIVEN_UP_AFTER)
    assert rig.ends() == {1: False}


@pytest.mark.parametrize("force", [False, True])
def test_a_node_is_removed_once_its_tasks_are_frozen(force):
    rig = busy(address="192.0.2.2")
    rig.disconnect_agent()
    remove(rig, force=force)
    assert rig.ends() == ({1: False} if force else {})
    wait(rig, GIVEN_UP_AFTER)
    assert rig.ends() == {1: False}
    assert not rig.core.list_nodes(nodes_pb2.ListNodesRequest()).nodes


def test_tasks_that_cannot_be_frozen_wait_for_an_admins_word():
    rig = busy(tasks_run_on=True)
    rig.disconnect_agent()
    wait(rig, 600)
    assert rig.ends() == {}
    assert "--force" in rig.core.get_node("n").state_reason
    with pytest.raises(GangerError, match="may still run"):
        remove(rig)
    remove(rig, force=True)
    assert rig.ends() == {1: False}
