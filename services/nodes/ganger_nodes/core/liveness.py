"""When a node whose agent is away may be given up, so that its tasks are replaced.

Each ping of an agent gets a lease, and its tasks are frozen when the last lease runs out. No lease
is given after the stream has closed, so a little more than one lease later they cannot write.
"""

import math
from collections.abc import Callable, Container, Iterator

from ganger.limits import KEEPALIVE_SECONDS
from ganger.system.addresses import is_loopback
from ganger_common.core.timers import Timers
from ganger_nodes.core.inventory import Inventory
from ganger_nodes.core.node import Node

FREEZE_SECONDS = 2.0
"""What a busy host may need to freeze its tasks."""
CLOCK_RATE_ERROR = 0.02
HELD_UP_SECONDS = 5.0
"""A timer that is this late shows that the service itself did not run."""
_TOGETHER_SECONDS = 3 * KEEPALIVE_SECONDS
"""Streams that one fault breaks are all found broken within this time."""
_CANNOT_FREEZE = (
    "its tasks may still run, so they are not replaced until its agent is back; "
    "if they are known to have ended, `ganger nodes remove --force` gives them up"
)
_HEAD_CUT_OFF = (
    "no other host answers either, so the fault may be the head's and its tasks are kept; "
    "`ganger nodes remove` gives them up"
)


class Liveness:
    """Times the absence of each node's agent, and says when the node is lost."""

    def __init__(
        self, inventory: Inventory, lease_seconds: float, own_addresses: Container[str]
    ) -> None:
        self.lease_seconds = lease_seconds
        self._inventory = inventory
        self._own_addresses = own_addresses
        self._losses: Timers[str] = Timers()
        self._deadlines: dict[str, float] = {}
        self._away_times: dict[str, float] = {}
        self._doubted: dict[str, Node] = {}
        """Overdue nodes that are kept because the head may be the one that is cut off."""
        self._remote_time = -math.inf
        """When any other host was last heard."""

    def patience(self, node: Node) -> float:
        lease = max(self.lease_seconds, node.reported.fence_seconds)
        return lease * (1 + CLOCK_RATE_ERROR) + FREEZE_SECONDS

    def went_away(self, node: Node, now: float) -> None:
        self._away_times[node.name] = now
        self.wait_again(node, now)

    def still_away(self, node: Node, now: float) -> None:
        """Note that the node's agent has dialled, and was given no lease."""
        if not node.gone and node.name not in self._deadlines:
            self.went_away(node, now)

    def came_back(self, node: Node, now: float) -> None:
        self.forget(node)
        self._away_times.pop(node.name, None)
        self._doubt_no_more(node, now)

    def pinged(self, node: Node, now: float) -> None:
        node.ping_time = now
        self._doubt_no_more(node, now)

    def _doubt_no_more(self, heard: Node, now: float) -> None:
        if not self._is_remote(heard):
            return
        silence, self._remote_time = now - self._remote_time, now
        if self._doubted or silence > self.lease_seconds / 2:
            # The head may have been cut off, and the others only a moment behind.
            for name in list(self._deadlines):
                self.wait_again(self._inventory.find(name), now)

    def wait_again(self, node: Node, now: float) -> None:
        self._deadlines[node.name] = now + self.patience(node)
        self._losses.set(node.name, self._deadlines[node.name])
        self._doubted.pop(node.name, None)
        self._explain(node, "")

    def forget(self, node: Node) -> None:
        self._losses.set(node.name, None)
        self._deadlines.pop(node.name, None)
        self._doubted.pop(node.name, None)
        if node.removed:
            self._away_times.pop(node.name, None)
        self._explain(node, "")

    def is_overdue(self, node: Node, now: float) -> bool:
        """Whether the node's tasks have been frozen by now, if they can be."""
        return self._deadlines.get(node.name, now) <= now

    def lost(self, now: float, has_tasks: Callable[[str], object]) -> Iterator[Node]:
        for name in self._losses.due(now):
            node = self._inventory.find(name)
            if not has_tasks(name):
                yield node
            elif node.reported.tasks_run_on:
                self._explain(node, _CANNOT_FREEZE)
            elif node.overrides.to_remove:
                yield node
            elif now > self._deadlines[name] + HELD_UP_SECONDS:
                self.wait_again(node, now)
            elif self._head_seems_cut_off(node, now):
                self._doubted[name] = node
                self._explain(node, _HEAD_CUT_OFF)
            else:
                yield node

    def next(self) -> float | None:
        return self._losses.next()

    def _head_seems_cut_off(self, node: Node, now: float) -> bool:
        """No other host is in reach, and more agents went with this one than the head has."""
        if node.unsteady or not self._is_remote(node):
            return False
        # A stream may be dead for a while before it is closed.
        lately = now - self.lease_seconds / 2
        present = [n for n in self._inventory if n.connected and (n.ping_time or now) >= lately]
        if any(map(self._is_remote, present)):
            return False
        since = self._away_times[node.name] - _TOGETHER_SECONDS
        gone = {self._inventory.find(n).agent for n, at in self._away_times.items() if at >= since}
        return len(gone) > len({other.agent for other in present})

    def _is_remote(self, node: Node) -> bool:
        address = node.reported.address
        return bool(address) and not (address in self._own_addresses or is_loopback(address))

    def _explain(self, node: Node, why: str) -> None:
        if node.kept_because != why:
            node.kept_because = why
            self._inventory.touch(node)
