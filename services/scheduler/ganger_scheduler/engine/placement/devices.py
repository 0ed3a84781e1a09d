"""Which of a node's GPUs a task gets."""

from ganger_scheduler.engine.inputs import Node
from ganger_scheduler.engine.resources.amounts import ONE
from ganger_scheduler.engine.resources.free_resources import FreeResources
from ganger_scheduler.engine.resources.shapes import Shape


def pick_fullest(
    node: Node, room: FreeResources, shape: Shape, count: int, preferred: int
) -> list[tuple[int, ...]]:
    """Whole GPUs go in order. A fraction takes one with `preferred` free, or else the fullest."""
    each, share = shape.devices, shape.device_share
    if share == ONE:
        whole = [index for index, free in room.devices.items() if free == ONE]
        return [tuple(whole[n * each : (n + 1) * each]) for n in range(count)]
    order = sorted((free != preferred, free, index) for index, free in room.devices.items())
    picks: list[tuple[int, ...]] = []
    for _, free, index in order:
        picks += [(index,)] * min(free // share, count - len(picks))
    return picks
