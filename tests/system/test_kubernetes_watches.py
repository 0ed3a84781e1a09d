"""The Kubernetes runtime against an API server that throttles, forgets and hangs up."""

import time

import pytest

from ganger.errors import GangerError
from ganger.v1 import task_pb2
from ganger.v1.agent_pb2 import Assignment
from ganger_agent.kubernetes.logs import TimestampFilter
from ganger_agent.kubernetes.status import Status
from ganger_agent.runtime import Adopt, Ended, NodesChanged, Signal, Start, Waiting
from tests.system.kubernetes.fake_server import HANG_UP, status
from tests.system.kubernetes.rig import NOON, READY, assignment, main, open_rig


@pytest.fixture
async def rig(tmp_path):
    async with open_rig(tmp_path) as opened:
        yield opened


def asking(**requests):
    return {"resources": {"requests": requests}}


async def test_a_list_goes_through_its_pages_and_through_throttling(rig):
    for name in "abcd":
        rig.put("nodes", name, status=READY)
    rig.mishaps["continue"].append(status(429))
    await rig.open(node_selector="pool=gpu")
    assert sorted(rig.nodes()) == list("abcdn")
    assert [each.get("labelSelector") for each in rig.asked("list", "nodes")] == ["pool=gpu", None]


async def test_a_watch_resumes_from_its_last_event_or_bookmark(rig):
    await rig.tend()
    await rig.until(lambda: rig.asked("watch", "nodes"))
    rig.put("pods", "other", spec={"containers": []})
    rig.tell("nodes", "BOOKMARK", {"metadata": {}})
    bookmark = str(len(rig.history))
    await rig.until(
        lambda: rig.end_watches() or rig.asked("watch", "nodes")[-1]["resourceVersion"] == bookmark
    )
    assert len(rig.asked("list", "nodes")) == 1


async def test_an_expired_watch_or_page_means_a_new_list(rig):
    await rig.tend()
    rig.drop_out_of_touch()
    rig.remove("nodes", "n")
    for name in "abc":
        rig.put("nodes", name, status=READY)
    rig.mishaps["continue"].append(status(410))
    rig.forget_history()
    await rig.until(lambda: sorted(rig.nodes()) == list("abc"))
    news = [node for event in rig.events if isinstance(event, NodesChanged) for node in event.nodes]
    assert [node.name for node in news if node.removed] == ["n"]


async def test_a_node_is_what_others_leave_and_keeps_the_gpus_in_use(rig):
    await rig.tend(Start(assignment(gpus=[3])))
    sidecar = asking(cpu="500m") | {"restartPolicy": "Always"}
    spec = {
        "nodeName": "n",
        "initContainers": [sidecar, asking(cpu="3")],
        "containers": [asking(cpu="1", memory="1Gi"), asking(**{"nvidia.com/gpu": "2"})],
    }
    rig.put("pods", "theirs", spec=spec)
    await rig.until(lambda: rig.nodes()["n"].resources["gpu"] == 2)
    node = rig.nodes()["n"]
    assert node.resources == {"vcores": 4.5, "memory": 15360, "gpu": 2}
    assert [gpu.index for gpu in node.gpus] == [0, 3]
    assert node.last_port - node.first_port + 1 == 109
    rig.put("pods", "theirs", status={"phase": "Succeeded"})
    await rig.until(lambda: rig.nodes()["n"].resources["gpu"] == 4)


async def test_a_pod_is_made_once_despite_throttling_and_a_lost_answer(rig):
    rig.mishaps["create"] += [status(429, **{"Retry-After": "1"}), HANG_UP]
    began = time.monotonic()
    await rig.tend(Start(assignment()))
    await rig.until(lambda: rig.objects["pods"])
    assert time.monotonic() - began >= 1
    exited = {"exitCode": 3, "startedAt": NOON, "finishedAt": NOON}
    rig.put("pods", "p", status={"phase": "Failed", "containerStatuses": main(terminated=exited)})
    assert (await rig.event(Ended)).exit_code == 3
    assert sum(b'"ADDED"' in line for kind, line in rig.history if kind == "pods") == 1
    assert not rig.objects["pods"]


async def test_a_pod_that_came_and_went_between_watches_is_lost(rig):
    rig.drop_out_of_touch()
    await rig.tend(Start(assignment()))
    await rig.until(lambda: rig.objects["pods"])
    rig.remove("pods", "p")
    rig.forget_history()
    assert (await rig.event(Ended)).outcome == task_pb2.TASK_OUTCOME_LOST


async def test_a_task_that_has_begun_is_never_started_again(rig):
    await rig.tend(Adopt(assignment(), may_start=True))
    await rig.until(lambda: rig.objects["pods"])
    await rig.stack.aclose()
    rig.remove("pods", "p")
    await rig.tend(Adopt(assignment(), may_start=True))
    assert (await rig.event(Ended)).outcome == task_pb2.TASK_OUTCOME_LOST
    assert len(rig.asked("create", "pods")) == 1


async def test_a_stored_task_gets_no_pod_until_the_cluster_has_said_that_it_wants_it(rig):
    await rig.tend(Adopt(assignment(), may_start=True), leased=False)
    await rig.until(lambda: rig.asked("watch", "pods"))
    rig.runtime.perform(Signal("t", 0))
    assert (await rig.event(Ended)).signalled
    assert not rig.asked("create", "pods")


async def test_an_image_that_cannot_be_pulled_is_reported_and_then_given_up(rig):
    await rig.tend(Start(assignment()), start_timeout_seconds=0.05)
    await rig.until(lambda: rig.objects["pods"])
    waiting = {"reason": "ImagePullBackOff", "message": "no such image"}
    rig.put("pods", "p", status={"startTime": NOON, "containerStatuses": main(waiting=waiting)})
    assert "no such image" in (await rig.event(Waiting)).message
    await rig.until(lambda: rig.asked("delete", "pods"))
    assert not any(isinstance(event, Ended) for event in rig.events)
    rig.remove("pods", "p")
    assert (await rig.event(Ended)).outcome == task_pb2.TASK_OUTCOME_START_FAILED


async def test_a_task_without_a_pod_runs_nothing(rig):
    raw = task_pb2.Task(id="t", containers=[task_pb2.Container(image="i", command=["true"])])
    await rig.tend(Start(Assignment(task=raw)))
    assert (await rig.event(Ended)).outcome == task_pb2.TASK_OUTCOME_START_FAILED
    assert not rig.asked("create", "pods")


@pytest.mark.parametrize("text", ["", "{", "[]", "clusters: 3", "current-context: gone"])
async def test_a_bad_kubeconfig_is_named(rig, text):
    (rig.home / "config").write_text(text)
    with pytest.raises(GangerError, match=rig.kubeconfig):
        await rig.open()


EXITED = main(terminated={"exitCode": 0, "startedAt": NOON, "finishedAt": NOON})
PRESSURE = [{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]


@pytest.mark.parametrize(
    ("deleted", "state", "outcome"),
    [
        ("12:00:31", {"containerStatuses": EXITED}, "EXITED"),
        ("12:00:29", {"containerStatuses": EXITED}, "LOST"),
        (None, {"containerStatuses": EXITED, "conditions": PRESSURE}, "LOST"),
        (None, {"phase": "Failed", "reason": "OutOfnvidia.com/gpu"}, "NODE_FAULT"),
        (None, {"phase": "Failed", "reason": "OutOfephemeral-storage"}, "START_FAILED"),
        (None, {"phase": "Failed", "reason": "Evicted", "containerStatuses": EXITED}, "EXITED"),
    ],
)
def test_an_exit_stands_unless_the_pod_was_taken_away_first(deleted, state, outcome):
    metadata = {"deletionTimestamp": f"2030-01-01T{deleted}Z", "deletionGracePeriodSeconds": 30}
    pod = {"metadata": metadata if deleted else {}, "status": state}
    assert Status(pod, "main").result(time.time())["outcome"] == outcome


def test_an_exit_during_a_grace_period_that_is_over_is_no_success():
    metadata = {"deletionTimestamp": "2030-01-01T12:00:01Z", "deletionGracePeriodSeconds": 0}
    pod = {"metadata": metadata, "status": {"phase": "Succeeded", "containerStatuses": EXITED}}
    assert Status(pod, "main").result(time.time())["outcome"] == "LOST"


def ended(code, reason):
    state = {"exitCode": code, "reason": reason, "startedAt": NOON, "finishedAt": NOON}
    return {"containerStatuses": main(terminated=state)}


VANISHED_INIT = {"name": "init", "state": ended(255, "Unknown")["containerStatuses"][0]["state"]}


@pytest.mark.parametrize(
    ("state", "ran", "rebooted", "outcome"),
    [
        (ended(255, "Unknown"), True, False, "LOST"),
        (ended(137, "ContainerStatusUnknown"), True, False, "LOST"),
        ({"initContainerStatuses": [VANISHED_INIT]}, False, False, "LOST"),
        (ended(255, "Error"), True, True, "LOST"),
        (ended(143, "Error") | {"reason": "Terminated"}, True, False, "LOST"),
        (ended(137, "Error") | {"reason": "Preempting"}, True, False, "LOST"),
        (
            ended(137, "") | {"reason": "Evicted", "message": "The node was low"},
            True,
            False,
            "LOST",
        ),
        ({"reason": "UnexpectedAdmissionError", "message": "Pod was rejected"}, True, True, "LOST"),
        ({"reason": "SysctlForbidden", "message": "Pod was rejected"}, True, False, "LOST"),
        (ended(255, "Error"), True, False, "EXITED"),
        (ended(0, "Completed"), True, True, "EXITED"),
        (ended(0, "Completed") | {"initContainerStatuses": [VANISHED_INIT]}, True, False, "EXITED"),
    ],
)
def test_what_its_node_does_to_a_pod_is_not_the_jobs_failure(state, ran, rebooted, outcome):
    status = Status({"metadata": {}, "status": {"phase": "Failed"} | state}, "main", ran=ran)
    assert status.result(time.time(), rebooted=rebooted)["outcome"] == outcome


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_log_that_is_read_again_repeats_nothing(size):
    stamps = [f"2030-01-01T12:00:00.00000000{n}Z" for n in range(3)]
    stream = f"{stamps[0]} old\n{stamps[1]} a b\rc\nunable to read\n{stamps[2]} end".encode()
    lines = TimestampFilter(stamps[0])
    pieces = (lines.feed(stream[at : at + size]) for at in range(0, len(stream), size))
    assert (b"".join(pieces), lines.last) == (b"a b\rc\nend", stamps[2])
    again = TimestampFilter(lines.last, lines.unfinished)
    assert again.feed(stream + b"less\n") == b"less\n" and not again.unfinished
