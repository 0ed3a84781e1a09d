"""When and where a waiting gang will start, as far as the time limits of running work tell."""

import heapq
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ganger_scheduler.engine.limits import user_limit
from ganger_scheduler.engine.placement.propose import Keep
from ganger_scheduler.engine.placement.trial import Sketch
from ganger_scheduler.engine.preemption.eligibility import Right
from ganger_scheduler.engine.state.accounts import Usage
from ganger_scheduler.engine.state.amounts import Tally, add, tally
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.jobs import Job, Task
from ganger_scheduler.engine.state.nodes import Machine
from ganger_scheduler.engine.state.partitions import Pool
from ganger_scheduler.engine.state.shapes import Unit


class Forecast(NamedTuple):
    """When and where a gang will start if no later work gets in its way."""

    time: float
    """Infinite if it waits for work that has no time limit."""
    keeps: list[Keep]
    ceilings: dict[Usage, dict[str, int]]
    """What its queues and user may hold now, for the gang to be within their limits then."""


def breaks_ceilings(cluster: Cluster, job: Job, unit: Unit, start: Forecast) -> bool:
    """Whether a unit would use up the part of a limit that a gang needs."""
    for partition, ask in unit.asks.items():
        leaf = cluster.pools[partition].accounts[job.queue]
        for usage in (leaf.users[job.user], *leaf.caps):
            ceiling = start.ceilings.get(usage, {})
            if any(name in ceiling and usage.later(name) + n > ceiling[name] for name, n in ask):
                return True
    return False


def forecast(cluster: Cluster, gang: Job, unit: Unit) -> Forecast | None:
    """Let running work end on a sketch, soonest first, until a gang fits. None if it never does."""
    pools = [cluster.pools[partition] for partition in unit.asks]
    with Sketch(cluster, gang, unit) as sketch:
        if cluster.evicts:
            _call_in(sketch, pools)
        time, fits = cluster.now, not (sketch.seat_rest() or sketch.obstacle())
        for end, _, task in heapq.merge(*(pool.timed for pool in pools)):
            if fits and end > time:
                break
            if sketch.stays(task):
                sketch.take([task])
                time, fits = max(time, end), not (sketch.seat_rest() or sketch.obstacle())
        ceilings = _ceilings(sketch)
        if fits:
            # Room that is sure to come free in time is reserved before room that is idle now.
            sketch.move_towards(task.machine for task in sketch.taken if task.end <= time)
        else:
            time = math.inf
            # What holds up its limits has to end anyway, so that room is the first to count on.
            if obstacle := sketch.obstacle():
                in_the_way = [t for t in _tasks(sketch) if obstacle.usage in t.usages]
                sketch.take(in_the_way)
                sketch.move_towards(task.machine for task in in_the_way)
        ended = list(sketch.taken)
        if not _empty_nodes(sketch):
            return None
        spots = sketch.spots()
    needed: dict[Machine, Tally] = {}
    for spot in spots:
        add(needed.setdefault(spot.machine, tally()), spot.shape.need)
    for task in ended:
        if task.machine in needed:
            add(needed[task.machine], task.shape.need, -1)
    for usage, ceiling in ceilings.items():
        for name in ceiling:
            ceiling[name] += usage.later(name)
    return Forecast(time, _keeps(needed), ceilings)


def _call_in(sketch: Sketch, pools: list[Pool]) -> None:
    right = Right(sketch.cluster, sketch.job, sketch.unit, loans=True)
    for pool in pools:
        for task in pool.loans:
            if sketch.stays(task) and right.ground(task):
                sketch.take([task])


def _tasks(sketch: Sketch) -> Iterator[Task]:
    for partition in sketch.unit.asks:
        for account in sketch.cluster.pools[partition].accounts.values():
            for tier in account.tiers.values():
                yield from filter(sketch.stays, tier)


def _ceilings(sketch: Sketch) -> dict[Usage, dict[str, int]]:
    """What each limit has to spare on the sketch, once the gang is in."""
    spare: dict[Usage, dict[str, int]] = {}
    user = sketch.job.user
    for partition, ask in sketch.unit.asks.items():
        leaf = sketch.cluster.pools[partition].accounts[sketch.job.queue]
        for account in leaf.caps:
            spare[account] = {
                name: account.maximum[name] - account.later(name) - n for name, n in ask
            }
        usage = leaf.users[user]
        spare[usage] = {
            name: user_limit(leaf, user, name, n, None) - usage.later(name) - n for name, n in ask
        }
    return spare


def _empty_nodes(sketch: Sketch) -> bool:
    """Seat the rest of a gang by emptying the nodes that are nearest to holding it."""
    while shape := sketch.seat_rest():
        pool = sketch.cluster.pools[shape.partition]
        rows = pool.copies_when_empty(shape).nonzero()[0]
        nearest = rows[np.argsort(-pool.closeness(shape)[rows], kind="stable")]
        for machine in _earlier_work_first(sketch, (pool.machines[row] for row in nearest)):
            sketch.take([task for task in machine.tasks if sketch.stays(task)])
            if sketch.seat_rest() is not shape:
                break
        else:
            return False
    return True


def _earlier_work_first(sketch: Sketch, machines: Iterable[Machine]) -> Iterator[Machine]:
    """Moving a reservation to where later work was let in would mean waiting for that too."""
    gang, last = sketch.job, []
    for machine in machines:
        if any(sketch.stays(task) and task.job.age > gang.age for task in machine.tasks):
            last.append(machine)
        else:
            yield machine
    yield from last


def _keeps(needed: dict[Machine, Tally]) -> list[Keep]:
    keeps = []
    for pool in dict.fromkeys(machine.pool for machine in needed):
        machines = [machine for machine in needed if machine.pool is pool]
        names = {name for machine in machines for name, n in needed[machine].items() if n > 0}
        amounts = {name: np.array([max(needed[m][name], 0) for m in machines]) for name in names}
        keeps.append(Keep(pool, np.array([machine.row for machine in machines]), amounts))
    return keeps
