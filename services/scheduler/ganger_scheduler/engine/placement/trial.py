"""A scratch copy of the cluster, on which tasks are taken away and a unit is seated."""

from collections.abc import Iterable, Iterator
from itertools import islice
from types import TracebackType
from typing import Self

import numpy as np

from ganger_scheduler.engine.limits import limit_in_the_way
from ganger_scheduler.engine.placement.mixed_gangs import Jigsaw, is_puzzle
from ganger_scheduler.engine.state.accounts import Usage
from ganger_scheduler.engine.state.cluster import Cluster, shift
from ganger_scheduler.engine.state.jobs import Job, Task
from ganger_scheduler.engine.state.nodes import Machine, Room, Spot, can_host
from ganger_scheduler.engine.state.obstacles import Obstacle
from ganger_scheduler.engine.state.shapes import Shape, Unit


class Sketch:
    """It starts from the room there will be once present claims are met.

    Nodes are copied as they are touched. Accounts are changed in place, so that limits and rights
    read them as usual, and are put right when the `with` block ends.
    """

    def __init__(self, cluster: Cluster, job: Job, unit: Unit) -> None:
        self.cluster = cluster
        self.job = job
        self.unit = unit
        self.taken: dict[Task, None] = {}
        self.seated: dict[Machine, list[Spot]] = {}
        self.unseated = dict(unit.members)
        self._rooms: dict[Machine, Room] = {}
        self._freed: dict[Shape, dict[Machine, None]] = {shape: {} for shape in self.unseated}
        self._untouched = {shape: self._with_room(shape) for shape in self.unseated}
        self._jigsaw = Jigsaw(unit) if is_puzzle(unit) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.recount(list(self.taken))

    def room(self, machine: Machine) -> Room:
        room = self._rooms.get(machine)
        if room is None:
            room = self._rooms[machine] = machine.later()
        return room

    def obstacle(self) -> Obstacle | None:
        return limit_in_the_way(self.cluster, self.job, self.unit, Usage.later)

    def stays(self, task: Task) -> bool:
        return not task.leaving and task not in self.taken

    def take(self, tasks: list[Task]) -> None:
        self.discount(tasks)
        for task in tasks:
            self.room(task.machine).give(task.shape, task.gpus)
            self.offer(task.machine)

    def put_back(self, tasks: list[Task]) -> None:
        self.recount(tasks)
        for task in tasks:
            self._rooms[task.machine].take(task.shape, task.gpus)

    def discount(self, tasks: list[Task]) -> None:
        """Take tasks from their accounts and jobs, and leave their nodes as they are."""
        for task in tasks:
            self.taken[task] = None
            shift(task, -1)
            task.part.doomed += 1

    def recount(self, tasks: list[Task]) -> None:
        for task in tasks:
            del self.taken[task]
            shift(task, 1)
            task.part.doomed -= 1

    def offer(self, machine: Machine) -> None:
        """Note that a node has gained room."""
        for machines in self._freed.values():
            machines[machine] = None

    def seat(self, spot: Spot) -> None:
        self.room(spot.machine).take(spot.shape, spot.gpus)
        self.seated.setdefault(spot.machine, []).append(spot)
        self.unseated[spot.shape] -= 1

    def unseat(self, spot: Spot) -> None:
        self._rooms[spot.machine].give(spot.shape, spot.gpus)
        self.seated[spot.machine].remove(spot)
        self.unseated[spot.shape] += 1
        self.offer(spot.machine)

    def seat_rest(self, made: list[Spot] | None = None) -> Shape | None:
        """Seat what fits, hardest first. Returns the shape at which it stopped, if any."""
        for shape, freed in self._freed.items():
            while self.unseated[shape]:
                machine = freed.popitem()[0] if freed else next(self._untouched[shape], None)
                if machine is None:
                    return None if self._rearrange(shape) else shape
                room = self.room(machine)
                fit = room.copies(shape)
                if not fit or not can_host(machine, shape):
                    continue
                if fit > self.unseated[shape]:
                    freed[machine] = None
                for gpus in room.pick(shape, min(fit, self.unseated[shape])):
                    self.seat(spot := Spot(machine, shape, gpus))
                    if made is not None:
                        made.append(spot)
        return None

    def spots(self) -> list[Spot]:
        return [spot for spots in self.seated.values() for spot in spots]

    def move_towards(self, machines: Iterable[Machine]) -> None:
        """Seat the unit anew, on these nodes first, unless fewer of its tasks would then fit."""
        before, wanted = self.spots(), dict.fromkeys(machines)
        if not wanted or not before:
            return
        self._replace([])
        for freed in self._freed.values():
            for machine in wanted:
                freed.pop(machine, None)
                freed[machine] = None
        self.seat_rest()
        if len(self.spots()) < len(before):
            self._replace(before)

    def may_rearrange(self, stuck: Shape) -> bool:
        """Whether moving its seated tasks of other shapes might let a shape in."""
        return (
            self._jigsaw is not None
            and self._jigsaw.steps_left > 0
            and any(s is not stuck and self.unseated[s] < n for s, n in self.unit.members)
        )

    def _rearrange(self, stuck: Shape) -> bool:
        if not self._jigsaw or not self.may_rearrange(stuck):
            return False
        machines = dict.fromkeys(self._rooms)
        for shape in self.unseated:
            machines.update(dict.fromkeys(islice(self._with_room(shape), self.unit.size)))
        rooms = {machine: self.room(machine).copy() for machine in machines}
        for spot in self.spots():
            rooms[spot.machine].give(spot.shape, spot.gpus)
        if spots := self._jigsaw.solve(rooms):
            self._replace(spots)
        return bool(spots)

    def _replace(self, spots: list[Spot]) -> None:
        for spot in self.spots():
            self.unseat(spot)
        for spot in spots:
            self.seat(spot)

    def _with_room(self, shape: Shape) -> Iterator[Machine]:
        pool = self.cluster.pools[shape.partition]
        copies = pool.copies_later(shape)
        rows = copies.nonzero()[0]
        if len(rows) > 1:
            rows = rows[np.argsort(-copies[rows], kind="stable")]
        for row in rows:
            yield pool.machines[row]
