"""All the nodes, and which of them have changed since that was last announced."""

import dataclasses
from collections.abc import Iterator

from ganger.errors import GangerError, Reason
from ganger.v1.agent_pb2 import NodeReport
from ganger_common.core.interface import Outbox, Stored
from ganger_nodes.core.node import Node
from ganger_nodes.core.tables import NODES


class Inventory:
    """Finds, stores and removes nodes, and notes which have changed."""

    def __init__(self, stored: Stored, out: Outbox) -> None:
        self._out = out
        self._nodes = {row[0]: Node.from_row(row) for row in stored.rows(NODES)}
        self._changed: dict[str, Node] = {}
        self._last_epoch = max((node.epoch for node in self), default=0)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def get(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def find(self, name: str) -> Node:
        if name not in self._nodes:
            message = f"there is no node {name!r}; `ganger nodes list` shows them all"
            raise GangerError(Reason.NOT_FOUND, message)
        return self._nodes[name]

    def names(self) -> list[str]:
        return sorted(self._nodes)

    def touch(self, node: Node) -> None:
        """Announce a change that need not be stored."""
        self._changed[node.name] = node

    def save(self, node: Node) -> None:
        self._nodes[node.name] = node
        self._out.put(NODES, *node.row())
        self.touch(node)

    def take_changed(self) -> list[Node]:
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def register(
        self, report: NodeReport, agent: str, database: str, now: float, *, unsteady: bool
    ) -> Node:
        node = self._nodes.get(report.name) or Node(report.name)
        if node.reported.fault and not report.fault:
            node.pardon()  # What made its launches fail has been mended.
        before, size = node.row(), node.resources
        if not node.epoch:
            node.epoch = self._next_epoch(now)
        node.report = NodeReport.FromString(report.SerializeToString())
        node.agent, node.agent_database, node.connected = agent, database, True
        node.unsteady, node.lost = unsteady, node.lost and unsteady
        if node.overrides.to_remove and not unsteady:
            node.overrides = dataclasses.replace(node.overrides, to_remove=False)
        # A deadline that has passed was for another shrink, and must not evict for this one.
        if node.resources != size and (node.overrides.overcommit_time or now) < now:
            node.overrides = dataclasses.replace(node.overrides, overcommit_time=None)
        if node.row() == before:
            self.touch(node)
        else:
            self.save(node)
        return node

    def lose(self, node: Node, now: float) -> None:
        node.lost, node.epoch = True, self._next_epoch(now)
        self.save(node)

    def remove(self, node: Node) -> None:
        node.removed = True
        del self._nodes[node.name]
        self._out.delete(NODES, node.name)
        self.touch(node)

    def _next_epoch(self, now: float) -> int:
        # From the clock, so that a name that is removed and registered again gets a new one.
        self._last_epoch = max(self._last_epoch + 1, int(now * 1000))
        return self._last_epoch
