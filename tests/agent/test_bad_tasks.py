"""Whatever a task holds or does, it ends alone, with its cause, and the node is not blamed."""

import math
import shutil
import sqlite3

import pytest

from ganger.errors import GangerError
from ganger.v1 import task_pb2 as pb
from ganger.v1.task_pb2 import Container, ExecInput, TaskFile
from ganger_agent import calls
from ganger_agent.process.logs.directories import Logs
from ganger_agent.records import MAX_MESSAGE_CHARACTERS, reportable
from tests.agent.harness import alive, eventually, sh

FOR_EVER = "echo $$ ready; exec sleep 1000"
LONG = "x" * 200_000


def script(**fields):
    return {"path": "/no/such", "copy_prefix": ".copy", "content": b"true"} | fields


MISTAKES = [
    (Container(command=["echo", LONG]), {}, "Argument list too long"),
    (sh("true", env={"A": LONG}), {}, "Argument list too long"),
    (Container(command=[LONG]), {}, "too long"),
    (Container(command=["\x1b[2J\n\0"]), {}, "null"),
    (sh("true", env={"A": "\0"}), {}, "null"),
    (sh("true", env={"PATH": "\0"}), {}, "null"),
    (sh("true", working_directory=f"/{LONG}"), {}, "File name too long"),
    (sh("true", working_directory="/\0"), {}, "null"),
    (sh("true", working_directory="/dev/null"), {}, "Not a directory"),
    (sh("true"), {"files": [TaskFile(name=LONG)]}, "plain name"),
    (sh("true"), {"files": [TaskFile(name=str(n)) for n in range(5000)]}, "at most 4,096 files"),
    (sh("true", mounts=[{"host_path": f"/{LONG}", "path": "/m"}]), {}, "mount"),
    (sh("true", mounts=[{"host_path": "/tmp", "path": "/\0"}]), {}, "null"),
    (sh("true", scripts=[script(path="/\0")]), {}, "null"),
    (sh("true", scripts=[script(mentions=[{}] * 1000)]), {}, "at most 512 times"),
    (sh("true"), {"resources": {"memory": math.nan}}, "NaN"),
    (sh("true"), {"ports": [2**20]}, "port"),
]


async def test_a_mistake_fails_its_own_task_and_no_other(node):
    neighbour = node.assign(sh(FOR_EVER))
    [pid] = await node.pids(neighbour)
    tasks = [(node.assign(container, **fields), cause) for container, fields, cause in MISTAKES]
    for task, cause in tasks:
        status = await node.ended(task)
        assert status.outcome == pb.TASK_OUTCOME_START_FAILED, status
        assert cause in status.message
        assert status.message.isprintable()
        assert len(status.message) <= MAX_MESSAGE_CHARACTERS
    assert alive(pid)
    assert (len(node.snapshots), node.node.fault) == (1, "")


@pytest.mark.parametrize("grace", [math.nan, math.inf, -1, 1e300])
async def test_any_grace_period_can_be_stopped(node, grace):
    task = node.assign(sh(FOR_EVER), grace_seconds=grace)
    await node.pids(task)
    node.stop(task)
    assert (await node.ended(task)).outcome == pb.TASK_OUTCOME_STOPPED


@pytest.mark.parametrize(
    ("number", "excused"), [(9, pb.TASK_OUTCOME_LOST), (15, pb.TASK_OUTCOME_STOPPED)]
)
async def test_a_replica_that_keeps_killing_its_keeper_fails(node, number, excused):
    async def attempt(name):
        return await node.ended(node.assign(sh(f"kill -{number} $PPID; sleep 1000"), name=name))

    for name in ("a", "a", "b"):
        assert (await attempt(name)).outcome == excused
    status = await attempt("a")
    assert (status.outcome, status.exit_code) == (pb.TASK_OUTCOME_EXITED, 137)
    assert "keeper process was killed 3 times in a row" in status.message


async def test_a_task_that_stops_its_keeper_can_still_be_stopped(node):
    task = node.assign(sh(f"kill -STOP $PPID; {FOR_EVER}"))
    await node.pids(task)
    node.stop(task)
    assert (await node.ended(task)).outcome == pb.TASK_OUTCOME_STOPPED


def test_a_message_is_short_valid_and_keeps_its_cause():
    text = reportable(f"cannot run \udcff\x1b{LONG}:\nFile name too long")
    assert text.encode().startswith("cannot run \ufffd\ufffdx".encode())
    assert text.endswith("x: File name too long")
    assert len(text) == MAX_MESSAGE_CHARACTERS


def damage_row(column, value):
    def damage(directory, task):
        with sqlite3.connect(directory / "agent.db") as database:
            database.execute(f"UPDATE tasks SET {column} = ? WHERE id = ?", (value, task))
        database.close()

    return damage


def damage_journal(content):
    return lambda directory, task: (directory / "logs" / task / "journal").write_bytes(content)


def make_journal_unreadable(directory, task):
    (path := directory / "logs" / task / "journal").unlink()
    path.mkdir()


DAMAGES = [
    damage_row("assignment", b"\xff\xff"),
    damage_row("assignment", "text"),
    damage_row("status", b"\xff\xff"),
    damage_journal(b"\0\xff" * 100),
    damage_journal(b'{"keeper": "../x", "result": 5}\n{"process x": 1}\n[1]\n'),
    damage_journal(b'{"result": {"outcome": "EXITED", "exit_code": 1e99}}\n'),
    make_journal_unreadable,
    lambda directory, task: shutil.rmtree(directory / "logs" / task),
]


async def test_tasks_whose_records_are_damaged_are_found_and_not_started_again(nodes, tmp_path):
    async with nodes.agent(stop_tasks_on_exit=False):
        tasks = [nodes.assign(sh(f"echo >> {tmp_path}/starts; {FOR_EVER}")) for _ in DAMAGES]
        pids = [pid for task in tasks for pid in await nodes.pids(task)]
    for damage, task in zip(DAMAGES, tasks, strict=True):
        damage(nodes.directory, task)
    nodes.statuses.clear()
    async with nodes.agent():
        for task, pid in zip(tasks, pids, strict=True):
            assert (await nodes.started(task)).state == pb.TASK_STATE_RUNNING
            assert alive(pid)
            nodes.stop(task, grace=5)
            assert (await nodes.ended(task)).outcome == pb.TASK_OUTCOME_STOPPED
            assert not alive(pid)
    assert (tmp_path / "starts").read_text() == "\n" * len(tasks)


async def test_a_task_that_has_gone_with_its_journal_is_lost(nodes, tmp_path):
    async with nodes.agent(stop_tasks_on_exit=False):
        task = nodes.assign(sh(f"echo $PPID ready; until [ -e {tmp_path}/go ]; do sleep .02; done"))
        [keeper] = await nodes.pids(task)
    (tmp_path / "go").touch()
    await eventually(lambda: not alive(keeper))
    damage_journal(b"\0" * 100)(nodes.directory, task)
    async with nodes.agent():
        status = await nodes.ended(task)
    assert status.outcome == pb.TASK_OUTCOME_LOST
    assert "journal cannot be read" in status.message


async def test_a_task_has_only_so_many_commands_and_readers(node, monkeypatch):
    monkeypatch.setattr(calls, "MOST_PER_TASK", 3)
    busy, other = node.assign(sh("echo ready; sleep 1000")), node.assign(sh(FOR_EVER))
    await node.started(busy)
    await node.started(other)
    for call in (lambda task: node.exec(task, "echo ready; cat"), node.follow):
        for _ in range(3):
            await call(busy).until("ready")
        with pytest.raises(GangerError, match="already has 3"):
            await call(busy).finish()
        await call(other).until("ready")


async def test_commands_with_ids_cannot_use_up_a_keepers_files(node):
    task = node.assign(sh(FOR_EVER))
    [pid] = await node.pids(task)
    with pytest.raises(GangerError, match="128 commands with ids"):
        for number in range(200):
            call = node.exec(task, "echo ready; exec cat", id=str(number))
            await call.until("ready")
            call.hang_up()
    assert alive(pid)


async def test_a_large_input_reaches_a_command_whole(node):
    task = node.assign(sh(FOR_EVER))
    await node.started(task)
    call = node.exec(task, "wc -c")
    call.inputs.put_nowait(ExecInput(stdin=bytes(2**21 + 1), close_stdin=True))
    assert int((await call.finish()).stdout) == 2**21 + 1


def test_finished_tasks_take_no_memory_while_their_logs_are_within_the_budget(tmp_path):
    logs = Logs(tmp_path / "logs", 2**32)
    for number in range(1000):
        logs.hold(f"t{number}", 10)
        logs.release(f"t{number}")
    assert not logs._held
    assert not logs._ended
