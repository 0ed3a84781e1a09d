import pytest

from ganger import GangerError
from ganger.v1 import nodes_pb2
from tests.nodes.rig import Rig


@pytest.fixture
def rig():
    return Rig()


def resize(rig, *sizes, **options):
    request = nodes_pb2.ResizeNodesRequest(resizes=sizes, **options)
    answer = rig.core.admin.resize(request, rig.now)
    rig.settle()
    return answer.changes


def size(node="n", timeout=None, **resources):
    return nodes_pb2.NodeResize(node=node, resources=resources, overcommit_timeout_seconds=timeout)


def test_an_override_and_its_deadline_survive_a_restart_and_registration(rig):
    resize(rig, size(vcores=2, timeout=30))
    deadline = rig.now + 30
    rig.now += 10
    rig.restart()
    rig.connect_scheduler()
    rig.connect_agent()
    assert dict(rig.capacity().resources) == {"vcores": 2, "gpu": 4}
    assert rig.capacity().overcommit_time == deadline


def test_a_resize_with_no_timeout_withdraws_an_earlier_deadline(rig):
    resize(rig, size(vcores=2, timeout=30))
    resize(rig, size(vcores=3))
    assert not rig.capacity().HasField("overcommit_time")


def test_idle_gpus_retire_first_and_then_those_with_the_newest_work(rig):
    rig.grant(1, gpus=[3])
    rig.grant(2, gpus=[1])
    assert resize(rig, size(gpu=3))[0].retired_gpus == [2]
    assert resize(rig, size(gpu=1))[0].retired_gpus == [0, 1]
    assert rig.capacity().gpus == [3]


def test_only_declared_gpus_can_be_multiplied(rig):
    assert resize(rig, size(gpu=6))[0].node.gpus == [0, 1, 2, 3, 4, 5]
    rig.connect_agent(real_gpus=True)
    assert rig.capacity().gpus == [0, 1, 2, 3]
    with pytest.raises(GangerError, match="4 usable GPUs"):
        resize(rig, size(gpu=5))


def test_a_disabled_gpu_stays_out_through_a_resize_and_can_come_back(rig):
    request = nodes_pb2.SetGpuDisabledRequest(node="n", gpu=0, disabled=True)
    assert rig.core.admin.set_gpu(request, rig.now).changes[0].retired_gpus == [0]
    assert resize(rig, size(gpu=2))[0].node.gpus == [1, 2]
    request.disabled = False
    assert rig.core.admin.set_gpu(request, rig.now).changes[0].node.gpus == [0, 1, 2]


@pytest.mark.parametrize(
    "bad",
    [size("m", vcores=1), size("n:1", vcores=1), size("m"), size("n:1", gpu=float("nan"))],
)
def test_one_bad_entry_changes_no_node(rig, bad):
    with pytest.raises(GangerError):
        resize(rig, size(vcores=1), bad)
    assert rig.core.get_node("n").configured["vcores"] == 8


def test_a_dry_run_changes_nothing(rig):
    assert resize(rig, size(vcores=1), validate_only=True)[0].node.configured["vcores"] == 1
    assert rig.core.get_node("n").configured["vcores"] == 8


def test_a_size_waits_for_an_unknown_node(rig):
    rig.disconnect_agent()
    rig.core.admin.remove(nodes_pb2.RemoveNodesRequest(nodes=["n"]), rig.now)
    [change] = resize(rig, size("n:45454", vcores=3), allow_unknown=True)
    assert change.node.state == nodes_pb2.NODE_STATE_EXPECTED
    assert rig.capacity().gone
    rig.connect_agent()
    assert dict(rig.capacity().resources) == {"vcores": 3, "gpu": 4}


def test_labels_override_and_hide_what_the_agent_reports(rig):
    rig.connect_agent(labels={"model": "T4", "disk": "ssd"}, partition="x")
    request = nodes_pb2.LabelNodesRequest(
        nodes=["n"], partition="", labels={"model": "A100"}, removed_labels=["disk"]
    )
    rig.core.admin.label(request, rig.now)
    rig.settle()
    labels = {
        "model": "A100",
        "ganger/runtime": "process",
        "ganger/taints": "",
        "ganger/mounts": "no",
        "ganger/user": "",
    }
    assert (rig.capacity().partition, dict(rig.capacity().labels)) == ("", labels)
