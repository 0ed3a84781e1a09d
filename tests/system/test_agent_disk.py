"""An agent whose directory is on a file system that really fills up."""

import subprocess

from ganger.v1 import task_pb2 as pb
from tests.agent.harness import Nodes, alive, eventually, sh
from tests.system.hosts import needs_namespaces

pytestmark = needs_namespaces


async def test_the_task_that_fills_the_disk_can_be_stopped_and_the_node_comes_back(tmp_path):
    async with Nodes(tmp_path).serving() as nodes:
        nodes.directory.mkdir()
        script = f'mount -t tmpfs -o size=4m small {nodes.directory} && exec "$@"'
        prefix = ["unshare", "--mount", "sh", "-c", script, "sh"]
        agent = await nodes.spawn_agent("--stop-tasks-on-exit", "--no-cgroups", prefix=prefix)
        filling = f"yes | head -c 8000000; echo > {tmp_path}/full; exec sleep 1000"
        runaway = nodes.assign(sh(f"echo $$ > {tmp_path}/pid; {filling}"))
        await nodes.started(runaway)
        await eventually((tmp_path / "full").exists)

        status = await nodes.ended(nodes.assign(sh("true")))
        assert status.outcome == pb.TASK_OUTCOME_NODE_FAULT
        await nodes.until(lambda: "cannot write" in nodes.node.fault)
        nodes.stop(runaway)
        assert (await nodes.ended(runaway)).stop.message == "room is needed"
        assert not alive(int((tmp_path / "pid").read_text()))

        inside = ["nsenter", "--mount", f"--target={agent.pid}"]
        subprocess.run([*inside, "mount", "-o", "remount,size=64m", nodes.directory], check=True)
        await nodes.until(lambda: not nodes.node.fault)
        assert (await nodes.run(sh("echo well")))[1] == "well\n"
        assert len(nodes.snapshots) == 1
