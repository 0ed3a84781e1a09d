"""Input past each limit is refused by the service itself. `benchmarks/refusals.py` times it."""

import re

from ganger.jobs.status import state_name
from tests.extremes.excesses import EXCESSES, send


def test_each_excess_is_refused_and_leaves_nothing_behind(start_cluster):
    cluster = start_cluster(nodes=1)
    refusals = {name: send(cluster, excess) for name, excess in EXCESSES.items()}
    for name, (message, _, mib) in refusals.items():
        assert re.search(EXCESSES[name].said, message), f"{name}: {message}"
        assert mib < 100, name
    assert cluster.client.list_jobs() == []
    assert state_name(cluster.client.wait(cluster.submit_command("true"))) == "Succeeded"
