"""A Lightning script whose `num_nodes` does not fit its job stops, where it would hang."""

import sys

import pytest


@pytest.mark.parametrize(("replicas", "nodes"), [(1, 2), (2, 1)])
def test_the_wrong_number_of_nodes_is_named(cluster, replicas, nodes):
    fabric = f"lightning.Fabric(accelerator='cpu', strategy='ddp', num_nodes={nodes})"
    command = [sys.executable, "-c", f"import lightning; {fabric}.launch()"]
    done = cluster.ganger("run", "--replicas", str(replicas), "--", *command, expect=1)
    assert f"num_nodes is {nodes}, but the replicas are {replicas}" in done.stdout
