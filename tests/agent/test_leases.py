"""Tasks are frozen when their lease runs out, unless the head is known to be down."""

import asyncio
import socket

import psutil

from ganger.v1 import task_pb2 as pb
from ganger_agent.outages import refuses
from tests.agent.harness import alive, eventually, sh

# A subshell is forked plainly. A shell that is frozen inside vfork does not show as stopped.
TREE = "setsid sleep 60 & echo $$ $! ready; until [ -e {} ]; do (sleep 0.01); done"


def frozen(*pids):
    return all(psutil.Process(pid).status() == psutil.STATUS_STOPPED for pid in pids)


async def cut_off(nodes, *pids):
    nodes.reachable = False
    nodes.cut()
    await eventually(lambda: frozen(*pids))


async def test_a_task_is_frozen_while_cut_off_and_goes_on_afterwards(nodes, tmp_path):
    nodes.lease_seconds = 0.5
    async with nodes.agent():
        task = nodes.assign(sh(TREE.format(tmp_path / "gate")))
        await cut_off(nodes, *await nodes.pids(task))
        (tmp_path / "gate").touch()
        nodes.reachable = True
        status = await nodes.ended(task)
    assert (status.outcome, status.exit_code) == (pb.TASK_OUTCOME_EXITED, 0)


async def test_a_task_that_was_given_up_never_runs_again_even_to_save(nodes, tmp_path):
    nodes.lease_seconds, saved = 0.5, tmp_path / "saved"
    async with nodes.agent():
        task = nodes.assign(sh(f"trap ': > {saved}' TERM CONT; {TREE.format(saved)}"))
        pids = await nodes.pids(task)
        await cut_off(nodes, *pids)
        del nodes.assignments[task]
        nodes.reachable = True
        await nodes.ended(task)
    assert not saved.exists() and not any(map(alive, pids))


async def test_a_keeper_freezes_its_task_when_the_agent_has_gone(nodes, tmp_path):
    nodes.lease_seconds = 0.5
    async with nodes.agent(stop_tasks_on_exit=False):
        task = nodes.assign(sh(TREE.format(tmp_path / "gate")))
        pids = await nodes.pids(task)
    await eventually(lambda: frozen(*pids))
    (tmp_path / "gate").touch()
    async with nodes.agent():
        assert (await nodes.ended(task)).exit_code == 0


async def test_an_agent_that_leaves_does_not_wait_for_a_frozen_task(nodes, tmp_path):
    nodes.lease_seconds = 0.5
    async with nodes.agent():
        task = nodes.assign(sh(TREE.format(tmp_path / "gate")), grace_seconds=600)
        pids = await nodes.pids(task)
        await cut_off(nodes, *pids)
    assert not any(map(alive, pids))


async def test_a_grace_period_stands_still_in_a_freeze(nodes, tmp_path):
    nodes.lease_seconds, gate = 0.3, tmp_path / "gate"
    async with nodes.agent():
        script = f"trap 'cat $GANGER_DEADLINE_FILE' TERM; {TREE.format(gate)} 2>&-; echo saved"
        task = nodes.assign(sh(script))
        main, _ = await nodes.pids(task)
        nodes.stop(task, grace=2)
        await nodes.follow(task).until(".")
        await cut_off(nodes, main)
        await asyncio.sleep(2)  # The deadline has to pass.
        gate.touch()
        nodes.reachable = True
        assert not (await nodes.ended(task)).killed
        assert (await nodes.log(task)).endswith("saved\n")


async def test_nothing_starts_without_a_lease(nodes):
    nodes.lease_seconds = 0
    async with nodes.agent():
        stopped, held = nodes.assign(sh("echo ran")), nodes.assign(sh("echo ran"))
        nodes.stop(stopped)
        assert not (await nodes.ended(stopped)).HasField("start_time")
        assert held not in nodes.statuses
        nodes.lease_seconds = 60
        nodes.cut()
        assert (await nodes.ended(held)).exit_code == 0


async def test_only_a_closed_port_is_a_refusal():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert not await refuses(address)
    assert await refuses(address)
