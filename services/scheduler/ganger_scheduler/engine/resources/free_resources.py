"""What is free on one node."""

from __future__ import annotations

from ganger_scheduler.engine.resources.amounts import GPU
from ganger_scheduler.engine.resources.shapes import Shape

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

    def _device_copies(self, shape: Shape) -> int:
        share = shape.device_share
        return sum([free // share for free in self.devices.values() if free > 0]) // shape.devices
