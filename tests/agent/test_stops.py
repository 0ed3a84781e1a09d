"""How a task is stopped."""

import sys
import time

import pytest

from ganger.v1 import grant_pb2
from ganger.v1 import task_pb2 as pb
from tests.agent.harness import alive, sh

STUBBORN = "trap '' TERM; echo $$ ready; sleep 60"


async def test_an_exit_after_the_stop_is_an_eviction_even_with_code_0(node):
    script = "trap 'echo saved; exit 0' TERM; sleep 60 & echo ready; wait"
    task = node.assign(sh(script, pre_stop=["echo", "hook"]))
    await node.pids(task)
    node.stop(task)
    status = await node.ended(task)
    assert (status.outcome, status.exit_code) == (pb.TASK_OUTCOME_STOPPED, 0)
    assert status.stop.cause == grant_pb2.STOP_CAUSE_PREEMPTED
    assert await node.log(task) == "ready\nhook\nsaved\n"


async def test_an_exit_before_the_stop_stands_while_the_rest_winds_down(node):
    main = sh("until [ -e up ]; do sleep 0.01; done; exit 5", working_directory="{GANGER_TASK_DIR}")
    other = sh(
        "trap 'echo ready' TERM; touch up; while :; do sleep 1 & wait; done",
        working_directory="{GANGER_TASK_DIR}",
    )
    task = node.assign(main, other)
    await node.pids(task)
    node.stop(task, grace=0)
    status = await node.ended(task)
    assert (status.outcome, status.exit_code) == (pb.TASK_OUTCOME_EXITED, 5)
    assert not status.HasField("stop")


async def test_a_shells_child_has_the_grace_period_to_save_its_work(node):
    child = "trap 'sleep 0.1; echo saved; exit' TERM; sleep 60 & echo ready; wait"
    task = node.assign(sh(f'sh -c "{child}"; echo never'))
    await node.pids(task)
    node.stop(task)
    await node.ended(task)
    assert await node.log(task) == "ready\nsaved\n"


async def test_sigkill_follows_when_the_grace_period_ends(node):
    task = node.assign(sh(STUBBORN), grace_seconds=0.2)
    await node.pids(task)
    asked = time.time()
    node.stop(task)
    status = await node.ended(task)
    assert (status.outcome, status.exit_code) == (pb.TASK_OUTCOME_STOPPED, 137)
    assert status.killed and status.end_time >= asked + 0.2


async def test_a_repeated_stop_brings_the_kill_forward_past_a_hook_that_hangs(node):
    task = node.assign(sh("sleep 60", pre_stop=["sh", "-c", STUBBORN]))
    await node.started(task)
    node.stop(task, grace=600)
    [hook] = await node.pids(task)
    node.stop(task, grace=0)
    assert (await node.ended(task)).exit_code == 137
    assert not alive(hook)


async def test_a_task_that_comes_with_a_stop_never_runs(node):
    status, log = await node.run(sh("echo ran"), stop={"cause": grant_pb2.STOP_CAUSE_OWNER})
    assert (status.outcome, log) == (pb.TASK_OUTCOME_STOPPED, "")
    assert not status.HasField("start_time")


async def test_a_stop_during_init_skips_the_rest(node):
    task = node.assign(sh("echo main"), init_containers=[sh("echo ready; exec sleep 60")])
    await node.pids(task)
    node.stop(task)
    status = await node.ended(task)
    assert (status.outcome, status.HasField("exit_code")) == (pb.TASK_OUTCOME_STOPPED, False)
    assert await node.log(task) == "ready\n"


async def test_a_task_that_a_snapshot_leaves_out_is_killed_and_its_log_stays(node):
    task = node.assign(sh(STUBBORN), grace_seconds=0.1)
    [pid] = await node.pids(task)
    del node.assignments[task]
    node.cut()
    assert (await node.ended(task)).outcome == pb.TASK_OUTCOME_STOPPED
    assert not alive(pid)
    node.cut()
    await node.until(lambda: len(node.snapshots) == 3)
    assert not node.snapshots[-1].tasks
    assert await node.log(task) == f"{pid} ready\n"


TRAINER = """
import os, signal, subprocess, sys, time
helper = subprocess.Popen(["sleep", "60"])
def save(*_):
    time.sleep(0.2)
    left = float(open(os.environ["GANGER_DEADLINE_FILE"]).read()) - time.time()
    print("saved:", helper.poll() is None, 10 < left < 20, flush=True)
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("ready", flush=True)
time.sleep(60)
"""
PARENT = """
import subprocess, sys
trainer = subprocess.Popen([sys.executable, "train.py"], stdout=subprocess.PIPE, text=True)
for line in trainer.stdout:
    print(line, end="", flush=True)
"""


@pytest.mark.parametrize(
    "script",
    [
        "exec $0 train.py",
        "$0 train.py; echo never",
        "$0 train.py 2>&1 | tee copy; echo never",
        "bash -c 'exec > >(cat); trap : TERM; $0 train.py' $0",
        "timeout 60 $0 train.py",
        "exec $0 parent.py",
        "($0 train.py &); exec sleep 60",
    ],
)
async def test_the_signal_reaches_the_trainer_and_spares_what_it_needs(node, tmp_path, script):
    (tmp_path / "train.py").write_text(TRAINER)
    (tmp_path / "parent.py").write_text(PARENT)
    command = ["sh", "-c", script, sys.executable]
    task = node.assign(pb.Container(name="m", command=command, working_directory=str(tmp_path)))
    await node.pids(task)
    node.stop(task)
    assert not (await node.ended(task)).killed
    assert await node.log(task) == "ready\nsaved: True True\n"
