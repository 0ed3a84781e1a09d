"""What only an agent that runs as root can do: other users' accounts, and cgroups."""

import os
import pwd
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from ganger.v1 import task_pb2 as pb
from ganger.v1.task_pb2 import Container, TaskFile, TerminalSize
from ganger_agent.host import cgroups
from tests.agent.harness import Nodes, alive, kill, sh

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
NOBODY = {"user": "nobody", "admin": False}


@pytest.fixture
async def node():
    # Unlike pytest's own, a directory that other users may pass through.
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o711)
        async with Nodes(Path(name)).serving() as nodes, nodes.agent(use_cgroups=True):
            yield nodes


@pytest.fixture
def parents():
    claimed = cgroups.claim(cgroups.own_cgroups())
    if not {"memory", "cpu"} <= claimed.keys():
        pytest.skip("needs cgroups that can be written")
    return claimed


async def test_a_task_its_hook_and_its_commands_run_as_their_user(node):
    account = pwd.getpwnam("nobody")
    groups = " ".join(map(str, os.getgrouplist("nobody", account.pw_gid)))
    script = "id -u >/dev/stdout; id -G; echo $USER $HOME; cat note; touch mine && echo ready"
    main = sh(f"{script}; sleep 60", working_directory="{GANGER_TASK_DIR}", pre_stop=["id", "-un"])
    task = node.assign(main, files=[TaskFile(name="note", content=b"hello\n")], **NOBODY)
    expected = f"{account.pw_uid}\n{groups}\nnobody {account.pw_dir}\nhello\nready\n"
    assert await node.follow(task).until("ready\n") == expected
    assert (await node.exec(task, "id -un >/dev/stdout").finish()).stdout == b"nobody\n"
    call = node.exec(task, "id -un >$(tty)", terminal=TerminalSize(rows=24, columns=80))
    assert (await call.finish()).stdout == b"nobody\r\n"
    node.stop(task)
    await node.ended(task)
    assert await node.log(task) == f"{expected}nobody\n"


async def test_root_is_for_admins_and_an_account_must_exist(node):
    for user, cause in [("root", "only an admin"), ("no-such-user", "'no-such-user'")]:
        status, log = await node.run(sh("echo ran"), user=user, admin=False)
        assert (status.outcome, log) == (pb.TASK_OUTCOME_START_FAILED, "")
        assert cause in status.message


async def test_directories_and_programs_are_opened_with_the_users_rights(node):
    closed = node.directory.with_name("closed")
    (closed / "open").mkdir(parents=True)
    (closed / "program").write_text("#!/bin/sh\n")
    (closed / "program").chmod(0o755)
    closed.chmod(0o700)
    for container in (
        sh("true", working_directory=f"{closed}/open"),
        Container(command=[f"{closed}/program"]),
    ):
        status, _ = await node.run(container, **NOBODY)
        assert status.outcome == pb.TASK_OUTCOME_START_FAILED
        assert str(closed) in status.message
        assert "Permission denied" in status.message


async def test_a_user_can_read_nothing_of_the_agents_or_of_another_task(node):
    other = node.assign(files=[TaskFile(name="secret")])
    await node.started(other)
    paths = f"agent.db agent.db-wal keepers logs tasks tasks/{other}/secret"
    script = f"cd {node.directory} && for p in {paths}; do test -r $p && echo $p; done; echo end"
    assert (await node.run(sh(script), **NOBODY))[1] == "end\n"


async def test_files_that_their_user_cannot_reach_are_the_nodes_fault(node):
    node.directory.chmod(0o700)
    status, _ = await node.run(sh("true"), files=[TaskFile(name="note")], **NOBODY)
    assert status.outcome == pb.TASK_OUTCOME_NODE_FAULT
    assert f"{node.directory} is closed" in status.message


async def test_the_kernel_holds_a_task_to_its_memory_limit(node, parents):
    def hog(mebibytes):
        command = [sys.executable, "-S", "-c", f"held = b'x' * ({mebibytes} << 20)"]
        return Container(command=command, limits={"memory": 64})

    status, _ = await node.run(hog(300))
    assert (status.exit_code, status.out_of_memory) == (137, True)
    status, _ = await node.run(hog(20))
    assert (status.exit_code, status.out_of_memory) == (0, False)
    status, _ = await node.run(sh("kill -KILL $$", limits={"memory": 64}))
    assert (status.exit_code, status.out_of_memory) == (137, False)
    for rest in ("| cat", "; sleep 600"):
        status, _ = await node.run(
            sh(f"{shlex.join(hog(300).command)} {rest}", limits={"memory": 64})
        )
        assert (status.exit_code, status.out_of_memory) == (137, True)


@pytest.mark.parametrize("keeper_is_killed", [False, True])
async def test_a_tasks_cgroups_hold_its_commands_and_go_with_it(node, parents, keeper_is_killed):
    limits = {"vcores": 0.25, "memory": 64}
    task = node.assign(sh("echo $$ $PPID ready; exec sleep 60", limits=limits), **NOBODY)
    pid, keeper = await node.pids(task)
    own = cgroups.own_cgroups(f"/proc/{pid}")
    assert cgroups.allowance(own) == (0.25, 64 * 2**20)
    assert all(str(cgroup.path.parent) == parents[name] for name, cgroup in own.items())
    inside = await node.exec(task, "cat /proc/self/cgroup").finish()
    assert inside.stdout == Path(f"/proc/{pid}/cgroup").read_bytes()
    if keeper_is_killed:
        kill(keeper)
    else:
        node.stop(task)
    await node.ended(task)
    assert not alive(pid)
    assert not any(cgroup.path.exists() for cgroup in own.values())
