"""An agent that is not root runs every task as itself, so it has to choose whose."""

import subprocess
from contextlib import ExitStack

import pytest

import ganger
from ganger.v1 import task_pb2
from ganger_common.identity import Role
from tests.agent.harness import Nodes, sh
from tests.cluster import GANGER, environment, until
from tests.system.runtimes import RuntimeCluster

AS_NOBODY = ["unshare", "--user", "--map-user=65534", "--map-group=65534"]


def run_as(cluster, user):
    with ganger.Client(cluster.config_for(user)) as client:
        job = ganger.command_job(["true"], resources={"vcores": 1})
        return cluster.finish(client.submit(job, working_directory="/").jobs[0])


def test_it_serves_its_own_account_and_admins_and_others_go_elsewhere(tmp_path):
    with ExitStack() as stack:
        cluster = RuntimeCluster(tmp_path / "cluster").start(prefix=AS_NOBODY)
        stack.callback(cluster.stop)
        run_as(cluster, "nobody")
        cluster.finish(cluster.submit_command("true"))
        with pytest.raises(ganger.GangerError, match=r"would run as nobody.*--trial"):
            run_as(cluster, "daemon")

        config = cluster.config_for("open", role=Role.AGENT, scope="open")
        flags = [f"--config={config}", f"--dir={tmp_path}/open", "--name=open", "--trial"]
        command = [*AS_NOBODY, *GANGER, "agent", *flags]
        agent = stack.enter_context(subprocess.Popen(command, env=environment()))
        stack.callback(agent.terminate)
        until(lambda: len(cluster.client.list_nodes()) == 2, "the second agent")
        assert run_as(cluster, "daemon").replicas[0].attempts[0].status.node == "open"


async def test_it_refuses_another_users_task_whoever_sends_it(tmp_path, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 65534)
    async with Nodes(tmp_path).serving() as nodes, nodes.agent():
        status, log = await nodes.run(sh("echo ran"), user="daemon", admin=False)
    assert (status.outcome, log) == (task_pb2.TASK_OUTCOME_START_FAILED, "")
    assert "only the tasks of nobody" in status.message
