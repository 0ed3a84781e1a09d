"""A host's shutdown under systemd, whose part a script and a socket play."""

import os
import socket
import sys

import pytest

from ganger.v1 import task_pb2 as pb
from ganger_agent.host import systemd
from tests.agent.harness import alive, sh

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
SAVES = "trap 'sleep 0.2; echo saved; exit' TERM; echo $$ ready; sleep 600 & wait"


async def test_an_agent_stops_its_tasks_at_a_shutdown_but_not_at_a_restart(
    nodes, tmp_path, monkeypatch
):
    (tmp_path / "systemctl").write_text(f"#!/bin/sh\ncat {tmp_path}/state\n")
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(systemd, "BOOTED_WITH_SYSTEMD", tmp_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{tmp_path.name}{os.getpid()}")
        manager.setblocking(False)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{tmp_path.name}{os.getpid()}")
        (tmp_path / "state").write_text("degraded\n")
        async with nodes.agent(stop_tasks_on_exit=False):
            [pid] = await nodes.pids(task := nodes.assign(sh(SAVES)))
        (tmp_path / "state").write_text("stopping\n")
        async with nodes.agent(stop_tasks_on_exit=False):
            assert alive(pid)
        assert manager.recv(100) == b"EXTEND_TIMEOUT_USEC=90000000"
    assert not alive(pid)
    assert (await nodes.ended(task)).outcome == pb.TASK_OUTCOME_STOPPED
    async with nodes.agent():
        assert (await nodes.log(task)).endswith("saved\n")
