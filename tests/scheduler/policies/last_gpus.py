"""An example of a device picker: the GPUs with the highest numbers go first."""

from ganger_scheduler.engine.inputs import Node
from ganger_scheduler.engine.resources.free_resources import FreeResources
from ganger_scheduler.engine.resources.shapes import Shape


def pick_last(
    node: Node, room: FreeResources, shape: Shape, count: int, preferred: int
) -> list[tuple[int, ...]]:
    room, picks = room.copy(), []
    for _ in range(count):
        fitting = sorted(gpu for gpu, free in room.devices.items() if free >= shape.device_share)
        picks.append(tuple(fitting[-shape.devices :]))
        room.take(shape, picks[-1])
    return picks
