"""The nodes service's numbers, for Prometheus."""

from collections import Counter
from collections.abc import Sequence

from ganger.v1 import nodes_pb2
from ganger_common.metrics import Metric, Samples

TASKS_ENDED = Metric("ganger_tasks_ended_total", "Tasks that have ended.", ("outcome",))
_NODES = Metric("ganger_nodes", "Nodes in each state.", ("state",))
_SIZE = Metric("ganger_node_size", "What the scheduler may use of a node.", ("node", "resource"))
_USED = Metric("ganger_node_used", "What is granted on a node.", ("node", "resource"))
_UNLISTED = (nodes_pb2.NODE_STATE_UNSPECIFIED, nodes_pb2.NODE_STATE_REMOVED)


def node_gauges(nodes: Sequence[nodes_pb2.Node]) -> Samples:
    counts = Counter(node.state for node in nodes)
    for name, state in nodes_pb2.NodeState.items():
        if state not in _UNLISTED:
            yield (_NODES, (name.removeprefix("NODE_STATE_").lower(),)), counts[state]
    for node in nodes:
        for resource in sorted({*node.configured, *node.used}):
            yield (_SIZE, (node.name, resource)), node.configured.get(resource, 0)
            yield (_USED, (node.name, resource)), node.used.get(resource, 0)
