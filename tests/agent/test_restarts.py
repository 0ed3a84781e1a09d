"""Tasks outlive their agent, and nothing outlives a task."""

import signal
import sys

import psutil
import pytest

from ganger.v1 import grant_pb2
from ganger.v1 import task_pb2 as pb
from ganger_agent.process.keepers import Connection
from ganger_agent.process.logs.journal import read_journal
from tests.agent.harness import alive, eventually, kill, sh

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
WITH_A_DAEMON = "echo $$ $PPID; setsid sleep 60 & echo $! ready; wait"


def gated(gate, then):
    return sh(f"echo $$ ready; until [ -e {gate} ]; do sleep 0.01; done; {then}")


def has_result(nodes, task):
    return "result" in read_journal(f"{nodes.directory}/logs/{task}")


async def test_tasks_outlive_a_killed_agent_and_their_deadlines_hold(nodes, tmp_path):
    agent = await nodes.spawn_agent()
    early = nodes.assign(gated(tmp_path / "early", "exit 3"))
    late = nodes.assign(gated(tmp_path / "late", "echo done; exit 4"))
    doomed = nodes.assign(sh("trap 'echo asked' TERM; echo $$ ready; while :; do sleep 1; done"))
    [_], [late_pid], [doomed_pid] = [await nodes.pids(task) for task in (early, late, doomed)]
    nodes.stop(doomed, grace=0.5)
    await nodes.follow(doomed).until("asked")
    agent.kill()
    agent.wait()
    (tmp_path / "early").touch()
    await eventually(lambda: has_result(nodes, early) and not alive(doomed_pid))
    nodes.stop(early)

    async with nodes.agent():
        status = await nodes.ended(early)
        assert (status.outcome, status.exit_code) == (pb.TASK_OUTCOME_EXITED, 3)
        assert (await nodes.ended(doomed)).outcome == pb.TASK_OUTCOME_STOPPED
        assert (await nodes.started(late)).state == pb.TASK_STATE_RUNNING
        assert (await nodes.exec(late, "echo inside").finish()).stdout == b"inside\n"
        following = nodes.follow(late)
        (tmp_path / "late").touch()
        assert (await nodes.ended(late)).exit_code == 4
        assert (await following.finish()).stdout.decode() == f"{late_pid} ready\ndone\n"


async def test_a_task_that_never_reached_its_keeper_is_started_after_a_restart(nodes, monkeypatch):
    with monkeypatch.context() as patch:
        async with nodes.agent(stop_tasks_on_exit=False):
            patch.setattr(Connection, "send", lambda *_: None)
            task = nodes.assign(sh("echo once"))
            assert await nodes.log(task) == ""
    async with nodes.agent():
        assert (await nodes.ended(task)).exit_code == 0
        assert await nodes.log(task) == "once\n"


async def test_stop_tasks_on_exit_leaves_no_process(nodes):
    agent = await nodes.spawn_agent("--stop-tasks-on-exit")
    task = nodes.assign(sh("trap '' TERM; echo ready; sleep 60"), grace_seconds=0.1)
    await nodes.pids(task)
    family = psutil.Process(agent.pid).children(recursive=True)
    agent.terminate()
    status = await nodes.ended(task)
    nodes.remove(task)
    await eventually(lambda: agent.poll() is not None)
    assert (agent.returncode, status.outcome) == (0, pb.TASK_OUTCOME_STOPPED)
    assert status.stop.cause == grant_pb2.STOP_CAUSE_NODE_LOST
    assert "shutting down" in nodes.node.fault
    assert len(family) >= 3
    assert not any(alive(process.pid) for process in family)


@linux_only
@pytest.mark.parametrize("server_too", [False, True])
async def test_a_task_whose_keeper_is_killed_is_lost_with_its_whole_tree(node, server_too):
    task = node.assign(sh(WITH_A_DAEMON))
    main, keeper, daemon = await node.pids(task)
    if server_too:
        kill(server := psutil.Process(keeper).ppid())
        await eventually(lambda: not alive(server))
    kill(keeper)
    status = await node.ended(task)
    assert (status.outcome, status.HasField("exit_code")) == (pb.TASK_OUTCOME_LOST, False)
    assert not alive(main)
    assert not alive(daemon)
    assert (await node.run(sh("echo next")))[1] == "next\n"


async def test_a_host_that_shuts_down_evicts_its_tasks(node):
    task = node.assign(sh("echo $PPID ready; exec sleep 60"))
    [keeper] = await node.pids(task)
    psutil.Process(keeper).send_signal(signal.SIGTERM)
    status = await node.ended(task)
    assert status.outcome == pb.TASK_OUTCOME_STOPPED
    assert status.stop.cause == grant_pb2.STOP_CAUSE_NODE_LOST


async def test_a_nodes_service_with_another_database_kills_nothing(node):
    task = node.assign(sh("echo $$ ready; exec sleep 60"))
    [pid] = await node.pids(task)
    assignments, node.assignments, node.database_id = node.assignments, {}, "empty"
    node.cut()
    await node.until(lambda: len(node.snapshots) >= 3)
    assert node.snapshots[-1].frame.peer_database_id == "first"
    assert [status.state for status in node.snapshots[-1].tasks] == [pb.TASK_STATE_RUNNING]
    assert alive(pid)
    node.assignments, node.database_id = assignments, "first"
