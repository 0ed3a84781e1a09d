"""One bad task or report fails alone, and the stream that brought it goes on."""

import math

import pytest

from ganger.limits import MAX_MESSAGE_BYTES, MAX_REMARK, MAX_TASK_BYTES
from ganger.v1 import nodes_pb2, task_pb2
from ganger.v1.agent_pb2 import AgentUpdate, NodeReport
from ganger.v1.nodes_pb2 import TasksWanted
from ganger.v1.task_pb2 import Task
from ganger_common.core.interface import Link
from ganger_common.identity import Identity, Role
from ganger_common.settings import GRACE_SECONDS
from ganger_nodes.core import quota
from ganger_nodes.core.core import AGENT, OWNER
from ganger_nodes.core.tables import TASKS
from tests.nodes.rig import Rig, ended, running, snapshot


@pytest.fixture
def rig():
    rig = Rig()
    rig.grant(1)
    rig.grant(2)
    return rig


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"id": "no spaces"}, "not a task id"),
        ({"grant_id": 0}, "no grant"),
        ({"name": "n" * 257}, "256 characters"),
        ({"grace_seconds": math.nan}, "grace period"),
        ({"files": [{"content": bytes(MAX_TASK_BYTES)}]}, "3,670,016 bytes"),
    ],
)
def test_a_bad_task_ends_with_its_cause_and_the_next_starts(rig, fields, cause):
    bad = Task(**{"id": "bad", "grant_id": 1} | fields)
    rig.send(rig.owner, TasksWanted(tasks=[bad, Task(id="good", grant_id=2)]))
    assert rig.assigned() == ["good"]
    status = rig.status(bad.id)
    assert status.outcome == task_pb2.TASK_OUTCOME_START_FAILED and cause in status.message


@pytest.mark.parametrize("asked", [999_999_999, math.inf, math.nan])
def test_no_grace_period_outlasts_the_clusters_cap(rig, asked):
    rig.want("a", 1, grace_seconds=999_999_999)
    rig.want("a", 1, stop={"grace_seconds": asked})
    task = rig.heard(rig.agent, "assignments")[-1].task
    assert task.grace_seconds == task.stop.grace_seconds == GRACE_SECONDS


def test_a_users_tasks_are_limited_over_all_their_owners(rig, monkeypatch):
    monkeypatch.setattr(quota, "MAX_USER_TASKS", 2)

    def refusals(user, owner, *ids):
        link, tasks = Link(OWNER, Identity(user, Role.USER)), [Task(id=n, grant_id=9) for n in ids]
        rig.send(link, TasksWanted(frame=snapshot(""), owner=owner, tasks=tasks))
        return [each.task_id for each in rig.heard(link, "tasks") if "at a time" in each.message]

    assert refusals("ada", "one", "a") + refusals("ada", "two", "b", "c") == ["c"]
    assert refusals("bob", "one", "d", "e") == []
    assert refusals("ada", "one") + refusals("ada", "three", "f") == []


def test_stored_rows_that_are_damaged_or_fit_no_message_fail_alone(rig):
    rig.grant(3)
    for number, name in enumerate(("damaged", "huge", "good"), 1):
        rig.want(name, number)
    huge = Task(id="huge", grant_id=2, user="u" * MAX_MESSAGE_BYTES).SerializeToString()
    for name, body in (("damaged", b"\xff"), ("huge", huge)):
        row = rig.disk[TASKS][name]
        rig.disk[TASKS][name] = (*row[:3], body, *row[4:])
    rig.restart()
    rig.connect_agent()
    rig.connect_owner()
    assert rig.assigned() == ["good"]
    assert rig.status("huge").outcome == task_pb2.TASK_OUTCOME_START_FAILED


def test_a_senseless_report_takes_only_its_own_node_out_of_use(rig):
    rig.connect_agent(scope="*")
    rig.want("a", 1)
    rig.report(running("a"))
    reports = [NodeReport(name="n", resources={"gpu": math.nan}), NodeReport(name="no name")]
    rig.send(rig.agent, AgentUpdate(nodes=[*reports, NodeReport(name="other")]))
    sick, other = rig.core.list_nodes(nodes_pb2.ListNodesRequest()).nodes
    assert (sick.state, other.state) == (nodes_pb2.NODE_STATE_UNHEALTHY, nodes_pb2.NODE_STATE_READY)
    assert "gpu must be" in sick.state_reason and sick.configured["gpu"] == 4
    assert rig.status("a").state == task_pb2.TASK_STATE_RUNNING


def test_a_node_that_is_anothers_is_left_out_of_an_agents_many(rig):
    link, nodes = Link(AGENT, Identity("k", Role.AGENT, scope="[kn]*")), ["n", "k-1", "foreign"]
    reports = [NodeReport(name=name, address="theirs") for name in nodes]
    rig.send(link, AgentUpdate(frame=snapshot("k-db"), agent="k", nodes=reports))
    listed = rig.core.list_nodes(nodes_pb2.ListNodesRequest()).nodes
    assert {node.name: node.reported.address for node in listed} == {"k-1": "theirs", "n": ""}


def test_what_an_agent_says_of_a_task_is_cut_to_size(rig):
    rig.want("a", 1)
    rig.report(ended("a", message="m" * 10**6, end_time=math.nan))
    assert len(rig.status("a").message) == MAX_REMARK
    assert not rig.status("a").HasField("end_time")


def test_a_page_of_large_nodes_fits_in_a_message(rig):
    labels = {f"{number:0250}": "v" * 500 for number in range(256)}
    rig.connect_agent(scope="*")
    nodes = [NodeReport(name=f"big-{number:03}", labels=labels) for number in range(100)]
    rig.send(rig.agent, AgentUpdate(nodes=nodes))
    request, names = nodes_pb2.ListNodesRequest(), []
    while not names or request.page_token:
        page = rig.core.list_nodes(request)
        assert page.ByteSize() < MAX_MESSAGE_BYTES / 4
        request.page_token, names = page.next_page_token, names + [n.name for n in page.nodes]
    assert names == [*(node.name for node in nodes), "n"]
