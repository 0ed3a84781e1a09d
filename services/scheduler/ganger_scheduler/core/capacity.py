"""The stream from the nodes service, and the nodes as it last described them."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_GPUS
from ganger.v1.scheduler_pb2 import CapacityUpdate, GrantEnd, NodeCapacity
from ganger_common.core.interface import Link, Outbox, Stored
from ganger_common.core.peers import Peers
from ganger_common.core.revocations import KnownRevocations
from ganger_common.demand_checks import is_amount
from ganger_scheduler.core import convert
from ganger_scheduler.core.faults import report
from ganger_scheduler.core.grants import NODES_PEER, Grants
from ganger_scheduler.core.ports import Ports
from ganger_scheduler.core.storage.history_writer import HistoryWriter
from ganger_scheduler.core.storage.tables import NODES
from ganger_scheduler.engine import Engine, Node

Alone = Callable[[str, Callable[[], None], Callable[[str], None]], None]
"""`Recovery.alone`."""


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
        history: HistoryWriter,
        revocations: KnownRevocations,
    ) -> None:
        self._revocations = revocations
        self._history = history
        self._out = out
        self._engine = engine
        self._peers = peers
        self._grants = grants
        self._ports = ports
        self._unread: list[CapacityUpdate] = []
        self.linked_time: float | None = None
        """When the stream's snapshot came. None while there is no stream."""
        self.nodes: dict[str, NodeCapacity] = {}
        self.start_times: dict[str, float] = {name: time for name, _, time in stored.rows(NODES)}
        """Since when each node has been as it is."""
        self._barred: set[str] = set()
        """Nodes that the engine fails on. They take no work until they change."""
        for name, body, _ in stored.rows(NODES):
            try:
                node = NodeCapacity.FromString(body)
            except Exception as error:
                report(out, f"node {name}", error)
                # The node's tasks run on, and the nodes service will say what it is.
                node = NodeCapacity(epoch=grants.epoch_of(name))
            node.name = name
            _drop_senseless(node)
            ports.put_node(self.nodes.setdefault(name, node))
        ports.share_out()

    def for_engine(self, name: str) -> Node:
        node = self.nodes[name]
        if name in self._barred:
            return Node(name, {}, schedulable=False, partition=node.partition)
        return convert.engine_node(node, self._ports.allowance(name))

    def bar(self, name: str, cause: str) -> bool:
        """Take a node out of use, and return whether it was in use."""
        was_in_use = name not in self._barred
        self._barred.add(name)
        self._out.note("a node gets no work", node=name, cause=cause)
        return was_in_use

    def admit(self, link: Link, update: CapacityUpdate) -> None:
        if link.caller is None or link.caller.user != NODES_PEER:
            raise GangerError(Reason.FORBIDDEN, "only the nodes service may report capacity")
        self._peers.admit(link, NODES_PEER, update.frame)

    def received(self, link: Link, update: CapacityUpdate, now: float) -> None:
        if update.frame.snapshot:
            self._unread.clear()
            self.linked_time = now
            snapshot = self._grants.snapshot(NODES_PEER)
            self._revocations.share(link, snapshot)
            self._out.send(link, snapshot)
        self._revocations.received(NODES_PEER, update)
        self._unread.append(update)

    def closed(self) -> None:
        # The next snapshot repeats whatever still matters.
        self._unread.clear()
        self.linked_time = None

    def apply(self, alone: Alone) -> None:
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
                ended = partial(self._engine.end_grant, end.grant_id, slot_done=end.slot_done)
                alone(f"the end of grant {end.grant_id}", ended, partial(self._end_anyway, end))
            changed += [node.name for node in update.nodes if self._put(node, alone)]
            if update.frame.snapshot:
                for name in sorted(self.nodes.keys() - {node.name for node in update.nodes}):
                    self._remove(name, alone)
        self._unread.clear()
        self.share_ports(alone, changed)

    def _end_anyway(self, end: GrantEnd, cause: str) -> None:
        grants = [each for each in self._grants.to_restore() if each.id == end.grant_id]
        self._grants.drop(grants, slots_done=end.slot_done)

    def share_ports(self, alone: Alone, changed: Sequence[str] = ()) -> bool:
        """Put the changed nodes, and those with a new number of ports; say if there were any."""
        names = dict.fromkeys([*changed, *self._ports.share_out()])
        for name in names:
            if name in self.nodes:
                alone(f"node {name}", partial(self._offer, name), partial(self._withhold, name))
        return bool(names)

    def _offer(self, name: str) -> None:
        self._engine.put_node(self.for_engine(name))

    def _withhold(self, name: str, cause: str) -> None:
        self.bar(name, cause)

    def _put(self, node: NodeCapacity, alone: Alone) -> bool:
        """Store a node, and return whether the engine has to hear of it."""
        known = self.nodes.get(node.name)
        if node == known:
            return False
        if known is not None and (node.gone or node.epoch != known.epoch):
            self._remove(node.name, alone)
        elif known is not None:
            self._history.node_changed(known, self.start_times[node.name])
        if node.gone:
            return False
        # A copy, or it would keep the whole of its update in memory.
        kept = self.nodes[node.name] = NodeCapacity()
        kept.CopyFrom(node)
        if senseless := _drop_senseless(kept):
            self._out.note("a node gets no work", node=node.name, senseless=senseless)
        self._barred.discard(node.name)
        self._ports.put_node(kept)
        now = self.start_times[node.name] = self._history.now
        self._out.put(NODES, node.name, kept.SerializeToString(deterministic=True), now)
        return True

    def _remove(self, name: str, alone: Alone) -> None:
        def drop_grants(cause: str) -> None:
            self._grants.drop([each for each in self._grants.to_restore() if each.node == name])

        self._history.node_changed(self.nodes.pop(name), self.start_times.pop(name))
        self._barred.discard(name)
        alone(f"the loss of node {name}", partial(self._engine.remove_node, name), drop_grants)
        self._ports.remove_node(name)
        self._out.delete(NODES, name)


def _drop_senseless(node: NodeCapacity) -> list[str]:
    """Take a node with senseless figures out of use. Refusing the stream would stop all nodes."""
    senseless = sorted(name for name, amount in node.resources.items() if not is_amount(amount))
    for name in senseless:
        del node.resources[name]
    if len(node.gpus) > MAX_GPUS:
        node.ClearField("gpus")
        senseless.append("gpus")
    for deadline in ("overcommit_time", "drain_time"):
        if not math.isfinite(getattr(node, deadline)):
            node.ClearField(deadline)
            senseless.append(deadline)
    if senseless:
        node.schedulable = False
    return senseless
