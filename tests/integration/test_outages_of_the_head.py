"""What tasks do while their agent cannot reach a real nodes service."""

import signal

import psutil

from tests.cluster import until

LEASE = {"nodes": {"lost_after_seconds": 1}}


def test_tasks_are_frozen_while_the_head_hangs_and_none_is_killed(start_cluster, tmp_path):
    cluster = start_cluster(nodes=2, settings=LEASE)
    # A shell that is frozen inside vfork does not show as stopped, hence the subshell.
    script = f"echo $$; until [ -e {tmp_path}/gate ]; do (sleep 0.05); done"
    job = cluster.submit_command("sh", "-c", script)
    task = psutil.Process(int(until(lambda: cluster.log(job))))
    nodes = psutil.Process(cluster.pid("nodes"))
    nodes.send_signal(signal.SIGSTOP)
    try:
        until(lambda: task.status() == psutil.STATUS_STOPPED, "the freeze")
    finally:
        nodes.resume()
    (tmp_path / "gate").touch()
    cluster.ganger("wait", job.name, "--timeout=60")
    assert len(cluster.client.get(job).replicas[0].attempts) == 1


def test_tasks_run_on_while_the_nodes_service_is_down(start_cluster, tmp_path):
    cluster = start_cluster(nodes=1, settings={"nodes": {"lost_after_seconds": 3}})
    script = (
        f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.05; done; sleep 5; touch {tmp_path}/on"
    )
    job = cluster.submit_command("sh", "-c", script)
    until(lambda: cluster.log(job))
    nodes = psutil.Process(cluster.pid("nodes"))
    supervisor = nodes.parent()
    supervisor.suspend()
    try:
        nodes.kill()
        (tmp_path / "go").touch()
        until((tmp_path / "on").exists, "the task to outlast its lease")
    finally:
        supervisor.resume()
    cluster.ganger("wait", job.name, "--timeout=60")


def test_a_cluster_in_the_foreground_outlives_its_terminal(start_cluster):
    cluster = start_cluster(nodes=1)
    agent = cluster.pid("agent-0")
    for process in (psutil.Process(agent).parent(), psutil.Process(agent)):
        process.send_signal(signal.SIGHUP)
    cluster.ganger("run", "--", "true")
    assert cluster.pid("agent-0") == agent
