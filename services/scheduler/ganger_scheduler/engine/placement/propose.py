"""Where a unit goes among the room that is open now."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ganger_scheduler.engine.placement.mixed_gangs import Jigsaw, is_puzzle
from ganger_scheduler.engine.placement.scoring import Ints
from ganger_scheduler.engine.state.amounts import GPU, ONE
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.nodes import Machine, Room, Spot
from ganger_scheduler.engine.state.partitions import Mask, Pool
from ganger_scheduler.engine.state.shapes import Shape, Unit

NOTHING: frozenset[str] = frozenset()


class Keep(NamedTuple):
    """Amounts that must stay free on some nodes, for a reservation."""

    pool: Pool
    rows: Ints
    amounts: dict[str, Ints]


class Reach(NamedTuple):
    """Where tasks that ask for the default partition may go."""

    home: bool = True
    lenders: bool = False


HOME = Reach()


def pools_for(cluster: Cluster, shape: Shape, reach: Reach) -> list[Pool]:
    own = cluster.pools[shape.partition]
    if shape.partition or not reach.lenders:
        return [own]
    return [own, *cluster.lenders] if reach.home else cluster.lenders


def may_fit(cluster: Cluster, unit: Unit, reach: Reach = HOME) -> bool:
    """A quick test, which is exact unless the unit has tasks of several shapes."""
    for shape, count in unit.members:
        for pool in pools_for(cluster, shape, reach):
            count -= pool.capacity_up_to(shape, count)
            if count <= 0:
                break
        else:
            return False
    return True


def fits(cluster: Cluster, unit: Unit) -> bool:
    """Whether there is room for a unit in its own partitions now."""
    return may_fit(cluster, unit) and (len(unit.members) == 1 or bool(propose(cluster, unit)))


def could_ever_fit(cluster: Cluster, unit: Unit, reach: Reach = HOME) -> bool:
    """Whether the nodes in service could hold a unit if they were idle."""
    for shape, count in unit.members:
        pools = pools_for(cluster, shape, reach)
        if sum(pool.capacity_when_empty(shape) for pool in pools) < count:
            return False
    return reach.lenders or all(
        amount <= cluster.pools[partition].size[name]
        for partition, ask in unit.asks.items()
        for name, amount in ask
    )


def propose(
    cluster: Cluster, unit: Unit, keeps: Sequence[Keep] = (), reach: Reach = HOME
) -> list[Spot] | None:
    """Spots for every task of a unit, or None. Changes nothing."""
    if len(unit.members) == 1:
        shape, count = unit.members[0]
        spots = _spread(cluster, shape, count, keeps, reach, [])
        return spots if len(spots) == count else None
    # Packing several shapes is a heuristic: the hardest first, then the reverse, then a search.
    return (
        _together(cluster, unit.members, keeps, reach)
        or _together(cluster, unit.members[::-1], keeps, reach)
        or (_search(cluster, unit, keeps) if reach.home and is_puzzle(unit) else None)
    )


def _search(cluster: Cluster, unit: Unit, keeps: Sequence[Keep]) -> list[Spot] | None:
    rooms: dict[Machine, Room] = {}
    for shape, _ in unit.members:
        pool = cluster.pools[shape.partition]
        copies = pool.copies(shape)
        rows = copies.nonzero()[0]
        for row in rows[np.argsort(-copies[rows], kind="stable")[: unit.size]].tolist():
            rooms[pool.machines[row]] = pool.machines[row].open()
    for keep in keeps:
        for row in keep.rows.tolist():
            rooms.pop(keep.pool.machines[row], None)
    return Jigsaw(unit).solve(rooms)


def _together(
    cluster: Cluster, members: list[tuple[Shape, int]], keeps: Sequence[Keep], reach: Reach
) -> list[Spot] | None:
    spots: list[Spot] = []
    whole = True
    for shape, count in members:
        found = _spread(cluster, shape, count, keeps, reach, spots)
        if len(found) < count:
            whole = False
            break
        _pencil(found, Room.take)
        spots += found
    _pencil(spots, Room.give)
    return spots if whole else None


def _pencil(spots: list[Spot], change: Callable[[Room, Shape, tuple[int, ...]], None]) -> None:
    for machine, shape, gpus in spots:
        change(machine.room, shape, gpus)
        machine.pool.changed[machine] = None


def _spread(
    cluster: Cluster,
    shape: Shape,
    count: int,
    keeps: Sequence[Keep],
    reach: Reach,
    peers: list[Spot],
) -> list[Spot]:
    """Spots for as many as fit of `count` equal tasks."""
    spots: list[Spot] = []
    for pool in pools_for(cluster, shape, reach):
        for row, taken in _seats(pool, shape, count - len(spots), keeps, peers):
            machine = pool.machines[row]
            preferred = pool.best_device(shape, row) if 0 < shape.device_share < ONE else 0
            picks = machine.open().pick(shape, taken, preferred)
            spots += [Spot(machine, shape, gpus) for gpus in picks]
        if len(spots) == count:
            break
    return spots


def _seats(
    pool: Pool, shape: Shape, count: int, keeps: Sequence[Keep], peers: list[Spot]
) -> Iterable[tuple[int, int]]:
    """Nodes of one partition, each with the number of tasks that it takes."""
    if not (keeps or peers or shape.selector or shape.nodes or shape.racks):
        row = pool.best_for_all(shape, count, _avoids_gpus(pool, shape, count))
        if row is not None:
            return [(row, count)]
    copies = pool.copies(shape)
    masks = _preferences(pool, shape, count, copies, peers)
    if not masks and not keeps:
        return _compact(pool, shape, count, copies)
    copies = copies.copy()
    for keep in keeps:
        if keep.pool is pool:
            _respect(keep, shape, copies)
    seats: dict[int, int] = {}
    for mask in [*masks, copies > 0]:
        for row, taken in _compact(pool, shape, count, copies * mask):
            seats[row] = seats.get(row, 0) + taken
            copies[row] -= taken
            count -= taken
        if not count:
            break
    return seats.items()


def _respect(keep: Keep, shape: Shape, copies: Ints) -> None:
    for name, amount in shape.need:
        if name in keep.amounts:
            spare = keep.pool.free_later(name)[keep.rows] - keep.amounts[name]
            copies[keep.rows] = np.minimum(copies[keep.rows], np.maximum(spare, 0) // amount)


def _preferences(
    pool: Pool, shape: Shape, count: int, copies: Ints, peers: list[Spot]
) -> list[Mask]:
    """Sets of nodes to fill one after another, before all the rest."""
    masks: list[Mask] = []
    if shape.nodes or shape.racks:
        named = pool.named(shape.nodes, NOTHING)
        masks += [named, pool.named(NOTHING, shape.racks), np.isin(pool.racks, pool.racks[named])]
    if rows := [spot.machine.row for spot in peers if spot.machine.pool is pool]:
        beside = np.zeros(len(copies), np.bool_)
        beside[rows] = True
        nearby = np.isin(pool.racks, pool.racks[rows])
        masks += [mask for mask in (beside, nearby) if copies[mask].sum() >= count]
    if _avoids_gpus(pool, shape, count):
        masks.append(pool.free_later(GPU) <= 0)
    return masks


def _avoids_gpus(pool: Pool, shape: Shape, count: int) -> bool:
    """Packed tight beside free GPUs, tasks that need none would leave them no cores or memory."""
    return count > 1 and not shape.devices and pool.size[GPU] > 0


def _compact(pool: Pool, shape: Shape, count: int, copies: Ints) -> list[tuple[int, int]]:
    """Up to `count` tasks on as few nodes as will do, and those in as few racks."""
    rows = (copies >= count).nonzero()[0]
    if len(rows):
        return [(pool.best(shape, rows), count)]
    rows = (copies > 0).nonzero()[0]
    if not len(rows):
        return []
    rows = _few_racks(pool.racks[rows], rows, copies[rows], count)
    rows = rows[np.argsort(-copies[rows], kind="stable")]
    seats: list[tuple[int, int]] = []
    for place, (row, fit) in enumerate(zip(rows.tolist(), copies[rows].tolist(), strict=True)):
        if fit >= count:
            rest = rows[place:]
            rest = rest[(copies[rest] >= count) & (pool.racks[rest] == pool.racks[row])]
            return [*seats, (pool.best(shape, rest), count)]
        seats.append((row, fit))
        count -= fit
    return seats


def _few_racks(racks: Ints, rows: Ints, copies: Ints, count: int) -> Ints:
    """The nodes of the fewest racks that hold the tasks, preferring the roomiest nodes."""
    roomy = copies == copies.max()
    on_roomy = np.bincount(racks, copies * roomy)
    for holds in (on_roomy, np.bincount(racks, copies)):
        enough = (holds >= count).nonzero()[0]
        if len(enough):
            return rows.compress(racks == enough[holds[enough].argmin()])
    if on_roomy.sum() >= count:
        holds = on_roomy
    order = np.argsort(-holds, kind="stable")
    needed = int(np.searchsorted(holds[order].cumsum(), count)) + 1
    return rows.compress(np.isin(racks, order[:needed]))
