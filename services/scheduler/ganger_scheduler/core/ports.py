"""Port numbers. The engine only counts ports; this says how many each node has, and which.

Nodes with one address share its ports. Each is allowed an equal part of the count, so that the
numbers never run out under a gang that the engine has placed already.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ganger.v1.scheduler_pb2 import NodeCapacity

_HIGHEST_PORT = 65535


@dataclass
class _Ring:
    """Ports in rotation, so that one just freed, or found taken, is the last to come again."""

    ports: Sequence[int]
    cursor: int


@dataclass
class _Address:
    ranges: dict[str, range] = field(default_factory=dict)
    """What each node here offers."""
    rings: dict[range, _Ring] = field(default_factory=dict)
    holders: dict[int, str] = field(default_factory=dict)
    """The node whose grant has each port in use."""
    uneven: bool = False
    """Some node has less than its part until another gives ports back."""


class Ports:
    """Picks port numbers for grants, and divides an address's ports between its nodes."""

    def __init__(self, seed: str) -> None:
        """`seed` fixes where each rotation starts."""
        self._seed = seed
        self._addresses: dict[str, _Address] = {}
        self._homes: dict[str, str] = {}
        self._allowances: dict[str, int] = {}
        self._stale: set[str] = set()

    def allowance(self, node: str) -> int:
        """How many ports a node's grants may hold at once, as of the last `share_out`."""
        return self._allowances.get(node, 0)

    def allowances(self) -> dict[str, int]:
        return dict(self._allowances)

    def put_node(self, node: NodeCapacity) -> None:
        first, last = node.first_port, min(node.last_port, _HIGHEST_PORT)
        offered = range(first, last + 1) if first else range(0)
        address = self._addresses.setdefault(node.address, _Address())
        if address.ranges.get(node.name) != offered:
            address.ranges[node.name] = offered
            self._stale.add(node.address)
        if (home := self._homes.get(node.name, node.address)) != node.address:
            self._leave(node.name, home)
        self._homes[node.name] = node.address

    def remove_node(self, name: str) -> None:
        self._allowances.pop(name, None)
        self._leave(name, self._homes.pop(name))

    def _leave(self, node: str, home: str) -> None:
        del self._addresses[home].ranges[node]
        self._stale.add(home)

    def take(self, node: str, count: int) -> list[int]:
        """The next free ports of a node, which must be within its allowance."""
        address = self._addresses[self._homes[node]]
        ring, taken = address.rings[address.ranges[node]], []
        for _ in ring.ports:
            ring.cursor = (ring.cursor + 1) % len(ring.ports)
            if (port := ring.ports[ring.cursor]) not in address.holders:
                address.holders[port] = node
                taken.append(port)
                if len(taken) == count:
                    return taken
        raise AssertionError(f"{node} was granted more ports than it was allowed")

    def hold(self, home: str, node: str, ports: Iterable[int]) -> None:
        """Note the ports of a stored grant."""
        self._addresses.setdefault(home, _Address()).holders.update(dict.fromkeys(ports, node))
        self._stale.add(home)

    def give_back(self, home: str, ports: Iterable[int]) -> None:
        address = self._addresses[home]
        for port in ports:
            address.holders.pop(port, None)
        if address.uneven or not address.ranges:
            self._stale.add(home)

    def share_out(self) -> list[str]:
        """Bring allowances up to date, and return the nodes whose allowance changed."""
        changed = []
        for home in sorted(self._stale):
            address = self._addresses[home]
            self._lay_rings(home, address)
            for node, allowance in _allowances(address).items():
                if self._allowances.get(node) != allowance:
                    self._allowances[node] = allowance
                    changed.append(node)
            if not address.ranges and not address.holders:
                del self._addresses[home]
        self._stale.clear()
        return changed

    def _lay_rings(self, home: str, address: _Address) -> None:
        """One ring for each range. Where ranges overlap, the shorter has the ports in common."""
        spans = sorted(set(address.ranges.values()), key=lambda span: (len(span), span.start))
        if address.rings.keys() == set(spans):
            return
        old, address.rings = address.rings, {}
        claimed: set[int] = set()
        for span in spans:
            ports = [port for port in span if port not in claimed] if claimed else span
            start = zlib.crc32(f"{self._seed}/{home}".encode())
            address.rings[span] = _Ring(ports, old[span].cursor if span in old else start)
            if len(spans) > 1:
                claimed.update(span)


def _allowances(address: _Address) -> dict[str, int]:
    """An equal part for each node of a ring, as far as ports that others hold permit."""
    allowances: dict[str, int] = {}
    address.uneven = False
    for span, ring in address.rings.items():
        nodes = sorted(node for node, offered in address.ranges.items() if offered == span)
        ports = ring.ports if isinstance(ring.ports, range) else set(ring.ports)
        held = Counter(node for port, node in address.holders.items() if port in ports)
        free = len(ports) - held.total()
        part = max(len(ports) // len(nodes), min(len(ports), 1))
        for node in nodes:
            more = min(max(part - held[node], 0), free)
            free -= more
            allowances[node] = min(held[node] + more, part)
            address.uneven |= allowances[node] < part
    return allowances
