"""The stream from the nodes service, and the nodes as it last described them."""

import math

from ganger.errors import GangerError, Reason
from ganger.v1.scheduler_pb2 import CapacityUpdate, NodeCapacity
from ganger_common.core import Link, Outbox, Stored
from ganger_common.demand_checks import is_amount
from ganger_common.peers import Peers
from ganger_scheduler.core import wire
from ganger_scheduler.core.grants import NODES_PEER, Grants
from ganger_scheduler.core.past import Past
from ganger_scheduler.core.ports import Ports
from ganger_scheduler.core.tables import NODES
from ganger_scheduler.engine import Engine


class Capacity:
    """Nodes are stored so that a restarted scheduler admits and reports as it did before.

    It grants nothing on their strength until the nodes service has spoken again.
    """

    def __init__(
        self,
        stored: Stored,
        out: Outbox,
        engine: Engine,
        peers: Peers,
        grants: Grants,
        ports: Ports,
        past: Past,
    ) -> None:
        self._past = past
        self._out = out
        self._engine = engine
        self._peers = peers
        self._grants = grants
        self._ports = ports
        self._unread: list[CapacityUpdate] = []
        self.linked_time: float | None = None
        """When the stream's snapshot came. None while there is no stream."""
        self.nodes = {name: NodeCapacity.FromString(body) for name, body, _ in stored.rows(NODES)}
        self.start_times: dict[str, float] = {name: time for name, _, time in stored.rows(NODES)}
        """Since when each node has been as it is."""
        for node in self.nodes.values():
            ports.put_node(node)
        self.share_ports()

    def admit(self, link: Link, update: CapacityUpdate) -> None:
        if link.caller is None or link.caller.user != NODES_PEER:
            raise GangerError(Reason.FORBIDDEN, "only the nodes service may report capacity")
        self._peers.admit(link, NODES_PEER, update.frame)

    def received(self, link: Link, update: CapacityUpdate, now: float) -> None:
        if update.frame.snapshot:
            self._unread.clear()
            self.linked_time = now
            self._out.send(link, self._grants.snapshot(NODES_PEER))
        self._unread.append(update)

    def closed(self) -> None:
        # The next snapshot repeats whatever still matters.
        self._unread.clear()
        self.linked_time = None

    def apply(self) -> None:
        """Tell the engine what has come.

        The engine reports the consequences only when it schedules, so this waits for that moment.
        Otherwise a commit could hold a node's loss without the end of its grants.
        """
        changed: list[str] = []
        for update in self._unread:
            for grant_id in update.used_grants:
                self._grants.use(grant_id)
            # Before the nodes: a task that finished just before its node went has still finished.
            for end in update.ended_grants:
                self._engine.end_grant(end.grant_id, slot_done=end.slot_done)
            changed += [node.name for node in update.nodes if self._put(node)]
            if update.frame.snapshot:
                for name in sorted(self.nodes.keys() - {node.name for node in update.nodes}):
                    self._remove(name)
        self._unread.clear()
        self.share_ports(changed)

    def share_ports(self, changed: list[str] | None = None) -> bool:
        """Put the changed nodes, and those with a new number of ports; say if there were any."""
        names = dict.fromkeys([*(changed or ()), *self._ports.share_out()])
        for name in names:
            if (node := self.nodes.get(name)) is not None:
                self._engine.put_node(wire.engine_node(node, self._ports.allowance(name)))
        return bool(names)

    def _put(self, node: NodeCapacity) -> bool:
        """Store a node, and return whether the engine has to hear of it."""
        known = self.nodes.get(node.name)
        if node == known:
            return False
        if known is not None and (node.gone or node.epoch != known.epoch):
            self._remove(node.name)
        elif known is not None:
            self._past.node_changed(known, self.start_times[node.name])
        if node.gone:
            return False
        # A copy, or it would keep the whole of its update in memory.
        kept = self.nodes[node.name] = NodeCapacity()
        kept.CopyFrom(node)
        if senseless := _drop_senseless(kept):
            self._out.note("a node gets no work", node=node.name, senseless=senseless)
        self._ports.put_node(kept)
        now = self.start_times[node.name] = self._past.now
        self._out.put(NODES, node.name, kept.SerializeToString(deterministic=True), now)
        return True

    def _remove(self, name: str) -> None:
        self._past.node_changed(self.nodes.pop(name), self.start_times.pop(name))
        self._engine.remove_node(name)
        self._ports.remove_node(name)
        self._out.delete(NODES, name)


def _drop_senseless(node: NodeCapacity) -> list[str]:
    """Take a node with senseless figures out of use. Refusing the stream would stop all nodes."""
    senseless = sorted(name for name, amount in node.resources.items() if not is_amount(amount))
    for name in senseless:
        del node.resources[name]
    for deadline in ("overcommit_time", "drain_time"):
        if not math.isfinite(getattr(node, deadline)):
            node.ClearField(deadline)
            senseless.append(deadline)
    if senseless:
        node.schedulable = False
    return senseless
