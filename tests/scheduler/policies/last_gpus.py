"""An example of a device picker: the GPUs with the highest numbers go first."""


def pick_last(node, room, shape, count, preferred):
    room, picks = room.copy(), []
    for _ in range(count):
        fitting = sorted(gpu for gpu, free in room.devices.items() if free >= shape.device_share)
        picks.append(tuple(fitting[-shape.devices :]))
        room.take(shape, picks[-1])
    return picks
