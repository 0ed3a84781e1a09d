"""One node: what is free on it now, and what will be once victims have gone."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ganger_scheduler.engine.inputs import Node
from ganger_scheduler.engine.state.amounts import (
    GPU,
    MAX_SMALL_TASKS,
    ONE,
    PORTS,
    SMALL_TASKS,
    exact,
)
from ganger_scheduler.engine.state.shapes import Shape, selects

if TYPE_CHECKING:
    from ganger_scheduler.engine.state.jobs import GrantedTask
    from ganger_scheduler.engine.state.partitions import Partition

PLENTY = 2**30
"""How many fit of a task that asks for nothing."""


class FreeResources:
    """Free amounts, and the free part of each GPU. They are negative where over-committed."""

    __slots__ = ("devices", "free")

    def __init__(self, free: dict[str, int], devices: dict[int, int]) -> None:
        self.free = free
        self.devices = devices

    def copy(self) -> FreeResources:
        return FreeResources(self.free.copy(), self.devices.copy())

    def take(self, shape: Shape, gpus: tuple[int, ...]) -> None:
        free, devices = self.free, self.devices
        for name, amount in shape.need:
            free[name] = free.get(name, 0) - amount
        for index in gpus:
            devices[index] = devices.get(index, 0) - shape.device_share

    def give(self, shape: Shape, gpus: tuple[int, ...]) -> None:
        free, devices = self.free, self.devices
        for name, amount in shape.need:
            free[name] = free.get(name, 0) + amount
        for index in gpus:
            devices[index] = devices.get(index, 0) + shape.device_share

    def overdrawn(self, shape: Shape, gpus: tuple[int, ...]) -> bool:
        """Whether anything that this task holds is over-committed."""
        for name, _ in shape.need:
            if self.free.get(name, 0) < 0:
                return True
        return bool(gpus) and min([self.devices.get(index, 0) for index in gpus]) < 0

    def copies(self, shape: Shape) -> int:
        """How many such tasks fit."""
        most = PLENTY
        for name, amount in shape.need:
            fit = self.free.get(name, 0) // amount
            if fit <= 0:
                return 0
            if fit < most:
                most = fit
        return min(most, self._device_copies(shape)) if shape.devices else most

    def lacking(self, shape: Shape) -> set[str]:
        """The resources that keep one such task out."""
        short = {name for name, amount in shape.need if self.free.get(name, 0) < amount}
        if shape.devices and GPU not in short and not self._device_copies(shape):
            short.add(GPU)
        return short

    def pick(self, shape: Shape, count: int, preferred: int = 0) -> list[tuple[int, ...]]:
        """Devices for `count` tasks that are known to fit.

        A fraction goes to a device with `preferred` free, or else to the fullest that takes it.
        """
        each, share = shape.devices, shape.device_share
        if not each:
            return [()] * count
        if share == ONE:
            whole = [index for index, free in self.devices.items() if free == ONE]
            if count == 1:
                return [tuple(whole[:each])]
            return [tuple(whole[n * each : (n + 1) * each]) for n in range(count)]
        order = sorted((free != preferred, free, index) for index, free in self.devices.items())
        picks: list[tuple[int, ...]] = []
        for _, free, index in order:
            picks += [(index,)] * min(free // share, count - len(picks))
        return picks

    def _device_copies(self, shape: Shape) -> int:
        share = shape.device_share
        return sum([free // share for free in self.devices.values() if free > 0]) // shape.devices


class TaskPlacement(NamedTuple):
    """A place for one task."""

    node: SchedulerNode
    shape: Shape
    gpus: tuple[int, ...]


def size_of(spec: Node) -> dict[str, int]:
    size = {name: exact(amount) for name, amount in spec.resources.items()}
    size[GPU] = len(set(spec.gpus)) * ONE
    size[PORTS] = spec.ports * ONE
    size[SMALL_TASKS] = MAX_SMALL_TASKS * ONE
    return {name: amount for name, amount in size.items() if amount}


class SchedulerNode:
    """A node as the engine keeps it: its `spec` as last put, its tasks, and its free room."""

    __slots__ = ("held_for_claims", "leaving", "partition", "room", "row", "size", "spec", "tasks")

    def __init__(self, spec: Node, partition: Partition) -> None:
        self.partition = partition
        self.row = -1
        """Its place in the partition's arrays."""
        self.tasks: dict[GrantedTask, None] = {}
        self.leaving: dict[GrantedTask, None] = {}
        """Tasks that are revoked, or marked for a claim."""
        self.held_for_claims: list[TaskPlacement] = []
        """Room that is held for claimants."""
        self.describe(spec)

    def describe(self, spec: Node) -> None:
        self.spec = spec
        self.size = size_of(spec)
        self.room = self.empty()
        for task in self.tasks:
            self.room.take(task.shape, task.gpus)

    def empty(self) -> FreeResources:
        return FreeResources(self.size.copy(), dict.fromkeys(sorted(self.spec.gpus), ONE))

    def later(self) -> FreeResources:
        """The room once the leaving tasks have gone and the claimants have come."""
        room = self.room.copy()
        for task in self.leaving:
            room.give(task.shape, task.gpus)
        for placement in self.held_for_claims:
            room.take(placement.shape, placement.gpus)
        return room

    def open(self) -> FreeResources:
        """What new work may take: free now, and not needed by a claimant. Not to be changed."""
        if not self.held_for_claims:
            return self.room
        now, later = self.room, self.later()
        return FreeResources(
            {name: min(free, later.free[name]) for name, free in now.free.items()},
            {index: min(free, later.devices[index]) for index, free in now.devices.items()},
        )

    def is_named_by(self, shape: Shape) -> bool:
        return self.spec.name in shape.nodes or self.spec.rack in shape.racks

    def suits(self, shape: Shape) -> bool:
        """Whether labels and strict locality let such a task run here."""
        return not shape.is_constrained or (
            selects(shape.selector, self.spec.labels)
            and (not shape.strict or self.is_named_by(shape))
        )


def can_host(node: SchedulerNode, shape: Shape) -> bool:
    spec = node.spec
    return spec.schedulable and spec.partition == shape.partition and node.suits(shape)
