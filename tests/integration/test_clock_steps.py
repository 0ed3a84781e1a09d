"""The head's clock is set forward or back while jobs run."""

import pytest

from ganger.jobs.status import state_name
from tests.cluster import until

SHIM = """
import pathlib, time
real, step = time.time, pathlib.Path({!r})
time.time = lambda: real() + float(step.read_text() or 0)
"""


@pytest.mark.parametrize("step", [7200, -7200])
def test_a_step_kills_no_job_and_stalls_no_deadline(start_cluster, tmp_path, monkeypatch, step):
    (offset := tmp_path / "offset").write_text("0")
    (tmp_path / "sitecustomize.py").write_text(SHIM.format(str(offset)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (queues := tmp_path / "queues.yaml").write_text("queues: {default: 100%}\nmax_lifetime: 1h\n")
    cluster = start_cluster(nodes=1, queues=queues)
    long, client = cluster.submit_command("sleep", 600, submit={"time_limit": 1800}), cluster.client
    until(lambda: state_name(client.get(long)) == "Running")
    offset.write_text(str(step))
    for restarted in ([], ["jobs", "scheduler", "nodes"]):
        for name in restarted:
            cluster.restart(name)
        short = cluster.submit_command("sleep", 600, submit={"time_limit": 0.3})
        assert "time limit" in client.wait(short, timeout=60).conditions[-1].message
        assert state_name(client.wait(cluster.submit_command("true"), timeout=60)) == "Succeeded"
        assert state_name(job := client.get(long)) == "Running"
        assert len(job.replicas[0].attempts) == 1
