import pytest

from ganger.errors import GangerError
from ganger.v1 import task_pb2
from ganger.v1.agent_pb2 import AgentUpdate, NodeReport
from ganger.v1.nodes_pb2 import TasksWanted, WatchRuntimesRequest
from ganger_common.core.interface import Link
from ganger_common.identity import Identity, Role
from ganger_nodes.core.core import OWNER, RUNTIMES
from tests.nodes.rig import GIVEN_UP_AFTER, Rig, snapshot


@pytest.mark.parametrize("role", [Role.USER, Role.ADMIN])
def test_only_the_jobs_service_may_send_a_pod(role):
    task = task_pb2.Task(id="t", grant_id=1, pod=task_pb2.KubernetesPod(manifest="{}"))
    wanted = TasksWanted(frame=snapshot("theirs"), owner="o", tasks=[task])
    rig, link = Rig(), Link(OWNER, Identity("ada", role))
    rig.send(link, wanted)
    [status] = rig.heard(link, "tasks")
    assert status.outcome == task_pb2.TASK_OUTCOME_START_FAILED and "has a pod" in status.message


def test_watchers_hear_of_runtimes_as_nodes_come_and_go():
    rig, watcher = Rig(), Link(RUNTIMES)
    rig.send(watcher, WatchRuntimesRequest())
    rig.connect_agent(runtime="kubernetes", taints=["a=1:NoSchedule", "b=:NoExecute"])
    rig.connect_agent(runtime="kubernetes", taints=["a=1:NoSchedule", "b=:NoExecute"], rack="r")
    rig.disconnect_agent()
    rig.settle(GIVEN_UP_AFTER)
    assert [(news.runtimes, news.taints) for news in rig.sent[watcher]] == [
        (["process"], [""]),
        (["kubernetes"], ["a=1:NoSchedule,b=:NoExecute"]),
        ([], []),
    ]


def test_a_node_that_its_agent_removes_is_forgotten():
    rig = Rig()
    rig.send(rig.agent, AgentUpdate(nodes=[NodeReport(name="n", removed=True)]))
    assert rig.capacity().gone
    with pytest.raises(GangerError):
        rig.core.get_node("n")
