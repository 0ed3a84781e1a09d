"""A host that cannot do its work takes none, says why, and comes back by itself."""

import contextlib
import os
import resource
import shutil
import signal
import sqlite3
import sys

import psutil
import pytest

from ganger.v1 import task_pb2 as pb
from ganger_agent import fitness, storing
from ganger_agent.process import trial
from ganger_agent.records import TASKS
from tests.agent.harness import alive, eventually, sh

FOR_EVER = "echo $$ ready; exec sleep 1000"


@pytest.fixture(autouse=True)
def _look_often(monkeypatch):
    for name in ("LOOK_SECONDS", "SHORTEST_PAUSE_SECONDS", "LONGEST_PAUSE_SECONDS"):
        monkeypatch.setattr(fitness, name, 0.05)


def execute(path, statement):
    with sqlite3.connect(path) as database:
        rows = database.execute(statement).fetchall()
    database.close()
    return rows


def break_database(path):
    refusal = "SELECT RAISE(FAIL, 'bad sector')"
    execute(path, f"CREATE TRIGGER broken BEFORE UPDATE ON commits BEGIN {refusal}; END")


def mend_database(path):
    execute(path, "DROP TRIGGER broken")


def fork_server(node):
    own = (each for each in psutil.Process().children() if alive(each.pid))
    return next(each for each in own if each.cwd() == str(node.directory / "keepers"))


async def is_turned_away(node, cause):
    mark = node.directory.parent / "ran"
    status = await node.ended(node.assign(sh(f"touch {mark}")))
    assert status.outcome == pb.TASK_OUTCOME_NODE_FAULT
    await node.until(lambda: cause in node.node.fault)
    assert not mark.exists()


async def works_again(node):
    await node.until(lambda: not node.node.fault)
    status, log = await node.run(sh("echo well"))
    assert (status.exit_code, log) == (0, "well\n")
    assert len(node.snapshots) == 1


async def test_without_its_database_it_starts_nothing_and_still_stops_and_reports(node, tmp_path):
    database = node.directory / "agent.db"
    doomed, spared = node.assign(sh(FOR_EVER)), node.assign(sh(FOR_EVER))
    brief = node.assign(sh(f"echo ready; until [ -e {tmp_path}/go ]; do sleep 0.02; done; exit 7"))
    [[first], [second], []] = [await node.pids(each) for each in (doomed, spared, brief)]
    break_database(database)
    await is_turned_away(node, "bad sector")
    await is_turned_away(node, "bad sector")
    node.stop(doomed)
    assert (await node.ended(doomed)).stop.message == "room is needed"
    assert (alive(first), alive(second)) == (False, True)
    (tmp_path / "go").touch()
    assert (await node.ended(brief)).exit_code == 7
    node.remove(doomed)
    mend_database(database)
    await works_again(node)
    stored = dict(execute(database, "SELECT id, status FROM tasks"))
    assert doomed not in stored
    assert pb.TaskStatus.FromString(stored[brief]).exit_code == 7


async def test_a_core_that_is_rebuilt_meanwhile_sees_the_writes_that_wait(tmp_path):
    def row(task_id):
        return task_id, b"", b"", "", None, 0, 0

    path = tmp_path / "agent.db"
    async with contextlib.aclosing(storing.RetryingStore(path, lambda: None)) as store:
        await store.open()
        await store.commit({TASKS: {"a": row("a"), "b": row("b")}})
        break_database(path)
        await store.commit({TASKS: {"a": None, "c": row("c")}})
        await store.retry()
        assert store.fault
        assert (await store.load()).rows(TASKS) == [row("b"), row("c")]
        mend_database(path)
        await store.retry()
        assert (store.fault, execute(path, "SELECT id FROM tasks")) == ("", [("b",), ("c",)])


@pytest.mark.parametrize("name", ["logs", "tasks", "keepers"])
async def test_a_directory_that_cannot_be_written_is_noticed_with_no_task(node, name):
    shutil.rmtree(path := node.directory / name)
    path.touch()
    await node.until(lambda: f"cannot write to {path}" in node.node.fault)
    await is_turned_away(node, str(path))
    path.unlink()
    await works_again(node)


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo 'No module named json' >&2; exit 1", "No module named json"), (None, "No such file")],
)
async def test_a_broken_python_is_known_before_any_task_comes(
    nodes, tmp_path, monkeypatch, script, cause
):
    real, python = sys.executable, tmp_path / "python"
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    async with nodes.agent():
        assert cause in nodes.snapshots[0].nodes[0].fault
        await is_turned_away(nodes, cause)
        python.unlink(missing_ok=True)
        python.symlink_to(real)
        await works_again(nodes)


async def test_a_fork_server_that_is_out_of_files_is_replaced(node):
    running = node.assign(sh(FOR_EVER))
    [pid] = await node.pids(running)
    fork_server(node).rlimit(resource.RLIMIT_NOFILE, (6, 6))
    assert (await node.ended(node.assign(sh("true")))).outcome == pb.TASK_OUTCOME_NODE_FAULT
    while (await node.ended(node.assign(sh("true")))).outcome != pb.TASK_OUTCOME_EXITED:
        pass
    assert alive(pid)


async def test_a_task_moves_when_the_fork_server_hangs_and_those_that_run_go_on(node, monkeypatch):
    monkeypatch.setattr(trial, "PATIENCE_SECONDS", 1)
    running = node.assign(sh(FOR_EVER))
    [pid] = await node.pids(running)
    os.kill(fork_server(node).pid, signal.SIGSTOP)
    await is_turned_away(node, "no keeper has answered")
    await works_again(node)
    assert alive(pid)
    node.stop(running)
    await eventually(lambda: not alive(pid))


async def test_nothing_of_the_agents_is_open_to_other_users(nodes):
    nodes.directory.mkdir(mode=0o711)
    (nodes.directory / "keepers.log").touch(mode=0o644)
    before = os.umask(0o022)
    try:
        async with nodes.agent():
            await nodes.started(nodes.assign(sh(FOR_EVER), files=[pb.TaskFile(name="secret")]))
            own = [*nodes.directory.iterdir(), *nodes.directory.glob("tasks/*")]
            assert [path.name for path in own if path.stat().st_mode & 0o066] == []
    finally:
        os.umask(before)
