"""Logs, and commands inside a task."""

import sys

import pytest

from ganger.errors import GangerError, Reason
from ganger.v1 import task_pb2 as pb
from ganger.v1.task_pb2 import ExecCommand, ExecInput, TerminalSize
from tests.agent.harness import USER, alive, eventually, sh


async def refusal(answer):
    with pytest.raises(GangerError) as caught:
        await answer
    return caught.value


async def test_a_log_is_followed_until_its_task_ends(node, tmp_path):
    gate = tmp_path / "gate"
    task = node.assign(sh(f"echo one; until [ -e {gate} ]; do sleep 0.01; done; echo two"))
    whole, tail = node.follow(task), node.follow(task, offset=5)
    assert await whole.until("one\n") == "one\n"
    gate.touch()
    assert (await whole.finish()).stdout == b"one\ntwo\n"
    assert (await tail.finish()).stdout == b"wo\n"
    assert await node.log(task, offset=2**64 - 1) == ""


async def test_logs_and_commands_are_the_owners_alone(node):
    task = node.assign(sh("echo ready; exec sleep 60"))
    await node.pids(task)
    assert await node.log(task, user=USER) == "ready\n"
    for stranger in ("mallory", ""):
        assert (await refusal(node.log(task, user=stranger))).reason == Reason.FORBIDDEN
        call = node.exec(task, "true", user=stranger)
        assert (await refusal(call.finish())).reason == Reason.FORBIDDEN
    for unknown in ("nothing", f"../logs/{task}", ""):
        assert (await refusal(node.log(unknown))).reason == Reason.NOT_FOUND


async def test_a_long_log_keeps_its_start_and_its_end_at_their_true_offsets(nodes):
    text = "".join(f"{number}\n" for number in range(1, 100_001)).encode()
    async with nodes.agent(task_log_bytes=40_000):
        status, _ = await nodes.run(sh("seq 100000"))
        call = await nodes.follow(status.task_id).finish()
    assert 35_000 <= len(call.stdout) <= 40_000
    assert call.stdout.startswith(text[:2000]) and call.stdout.endswith(text[-30_000:])
    assert all(text.startswith(chunk.data, chunk.offset) for chunk in call.chunks)
    assert all(chunk.data.endswith(b"\n") for chunk in call.chunks)
    assert sum(bool(chunk.gap_cause) for chunk in call.chunks) == 1


async def test_the_oldest_ended_logs_are_cut_first_even_after_a_restart(nodes):
    def whole():
        logs = sorted((nodes.directory / "logs").iterdir())
        return [each.name for each in logs if (each / "0").stat().st_size > 50_000]

    script = sh("sleep 0.02; seq 20000")
    async with nodes.agent():
        for name in "abc":
            await nodes.run(script, id=name)
            nodes.remove(name)
    async with nodes.agent(total_log_bytes=280_000):
        await eventually(lambda: whole() == ["b", "c"])
        await nodes.run(script, id="d")
        await eventually(lambda: whole() == ["c", "d"])
        for name in "ab":
            text = await nodes.log(name)
            assert text.startswith("1\n2\n") and text.endswith("\n19999\n20000\n")


async def test_a_command_has_the_main_containers_setting_and_its_own_streams(node, tmp_path):
    task = node.assign(sh("sleep 60", env={"WHO": "main"}, working_directory=str(tmp_path)))
    call = node.exec(task, "echo $WHO $PWD >&2; cat; exit 6")
    data = bytes(range(256)) * 4096
    call.inputs.put_nowait(ExecInput(stdin=data, close_stdin=True))
    await call.finish()
    assert (call.stdout == data, call.exit_code) == (True, 6)
    assert call.stderr.decode() == f"main {tmp_path}\n"
    assert await node.log(task) == ""


async def test_a_command_may_have_a_terminal(node):
    task = node.assign()
    # The last program answers, since a shell that is about to exec would lose the interrupt.
    answer = """awk -v line=$line 'BEGIN { print "got " line; fflush(); getline }'"""
    script = f"stty size </dev/tty; read line; stty size; exec {answer}"
    call = node.exec(task, script, terminal=TerminalSize(rows=24, columns=80))
    await call.until("24 80")
    call.inputs.put_nowait(ExecInput(resize=TerminalSize(rows=50, columns=132), stdin=b"hi\n"))
    assert "50 132" in await call.until("got hi")
    call.inputs.put_nowait(ExecInput(stdin=b"\x03"))
    assert (await call.finish()).exit_code == 130


async def test_a_command_ends_with_its_caller(node):
    task = node.assign()
    call = node.exec(task, "sleep 60 & echo $$ $!; wait")
    pids = [int(word) for word in (await call.until("\n")).split()]
    call.hang_up()
    await eventually(lambda: not any(map(alive, pids)))
    assert (await node.started(task)).state == pb.TASK_STATE_RUNNING


@pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
async def test_commands_and_their_daemons_end_with_the_task(node):
    task = node.assign()
    starter = node.exec(task, "setsid sh -c 'sleep 60 >/dev/null 2>&1 & echo $!'")
    daemon = int((await starter.finish()).stdout)
    call = node.exec(task, "trap 'echo saved; exit 2' TERM; sleep 60 & echo ready; wait")
    await call.until("ready")
    assert alive(daemon)
    node.stop(task)
    assert (await node.ended(task)).outcome == pb.TASK_OUTCOME_STOPPED
    assert not alive(daemon)
    await call.finish()
    assert (call.stdout, call.exit_code) == (b"ready\nsaved\n", 2)
    assert (await refusal(node.exec(task, "true").finish())).reason == Reason.WRONG_STATE


async def test_a_missing_command_is_named(node):
    call = node.call(exec=ExecCommand(task_id=node.assign(), command=["no-such-program"]))
    assert "'no-such-program'" in (await refusal(call.finish())).message
