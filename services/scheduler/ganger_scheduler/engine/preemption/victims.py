"""Chooses victims: evict on a sketch until the claimant fits, then spare all that can be spared.

Finding the cheapest set is hard, so nodes are cleared greedily, the cheapest first.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, islice
from typing import NamedTuple

from ganger_scheduler.engine.placement.trial import Sketch
from ganger_scheduler.engine.preemption.eligibility import Ground, Right
from ganger_scheduler.engine.state.jobs import Task
from ganger_scheduler.engine.state.nodes import Machine, Spot, can_host
from ganger_scheduler.engine.state.obstacles import Obstacle
from ganger_scheduler.engine.state.partitions import Pool
from ganger_scheduler.engine.state.shapes import Shape

EXTRA_NODES = 8
"""How many more ways to clear a node are weighed than there are tasks to seat."""
NEAREST_NODES = 4
"""The nodes that lack least are weighed too, however old their tasks."""


class Victim(NamedTuple):
    lead: Task
    """The task that is in the way."""
    whole: bool
    """It belongs to its job's minimum, so every task of the job goes."""
    ground: Ground
    tasks: list[Task]


class Plan(NamedTuple):
    spots: list[Spot]
    victims: list[Victim]


Cost = tuple[float, ...]


def rehearse(right: Right) -> Plan | None:
    """The victims and the spots that let a unit start, or None if no eviction would."""
    with Sketch(right.cluster, right.job, right.unit) as sketch:
        return _Rehearsal(right, sketch).plan()


def victim_order(task: Task) -> tuple[float, ...]:
    """Lower goes first: marked already, borrowers, spare tasks, low priority, then the newest."""
    grant = task.grant
    return (
        grant.stop is None,
        not grant.borrowed,
        task.part.spare <= 0,
        task.job.priority,
        task.shape.coordinator,
        task.part.rank,
        -grant.create_time,
        -task.job.serial,
        -grant.index,
    )


class _Rehearsal:
    def __init__(self, right: Right, sketch: Sketch) -> None:
        self._right = right
        self._sketch = sketch
        self._victims: list[Victim] = []
        self._shares: dict[tuple[Pool, Shape], float] = {}

    def plan(self) -> Plan | None:
        sketch = self._sketch
        limited = sketch.obstacle() is not None
        if limited and not self._lift_limits():
            return None
        while shape := sketch.seat_rest():
            if not (self._clear_nodes(shape) or self._clear_widely(shape)):
                return None
        # Evicting another user's work makes that user active, which can lower this one's limit.
        if sketch.obstacle():
            return None
        if len(self._victims) > 1:
            self._spare(limited)
        return Plan(sketch.spots(), self._victims)

    def _victim(self, task: Task, ground: Ground | None, *, local: bool = False) -> Victim | None:
        """What goes with a task. `local` leaves out other nodes, for a quick estimate."""
        job, stays = task.job, self._sketch.stays
        if not ground or not stays(task):
            return None
        if task.part.spare > 0:
            return Victim(task, False, ground, [task])
        if job.claims or (ground is Ground.LOAN and not self._right.is_loan(next(iter(job.tasks)))):
            return None
        if len(job.tasks) == 1:
            return Victim(task, True, ground, [task])
        among = task.machine.tasks if local else job.tasks
        return Victim(task, True, ground, [t for t in among if t.job is job and stays(t)])

    def _lift_limits(self) -> bool:
        """Evict until the unit is within its maxima and its user's limit."""
        sketch, right = self._sketch, self._right
        while obstacle := sketch.obstacle():
            assert obstacle.account
            pool = obstacle.account.pool
            found = dict.fromkeys(t for t in right.candidates(pool) if _counts(t, obstacle))
            before = len(self._victims)
            for task in _in_order(found):
                if victim := self._victim(task, right.ground(task)):
                    sketch.take(victim.tasks)
                    self._victims.append(victim)
                    now = sketch.obstacle()
                    if not now or now[:4] != obstacle[:4]:
                        break
            if len(self._victims) == before:
                return False
        return True

    def _clear_nodes(self, shape: Shape) -> bool:
        """Evict until every task of one shape is seated."""
        sketch, serial = self._sketch, count()
        options: list[tuple[Cost, int, Machine, list[Victim]]] = []

        def weigh(machine: Machine, *, local: bool) -> None:
            if victims := self._clear(machine, shape, local):
                heapq.heappush(options, (self._cost(victims), next(serial), machine, victims))

        nodes = self._nodes(shape)
        redone: set[tuple[Machine, int]] = set()
        while left := sketch.unseated[shape]:
            while len(options) < left + EXTRA_NODES and (found := next(nodes, None)):
                weigh(found, local=True)
            if not options:
                return False
            _, _, machine, victims = heapq.heappop(options)
            if evicted := self._evict(machine, shape, victims):
                self._victims += evicted
                sketch.seat_rest()
                if sketch.unseated[shape]:
                    weigh(machine, local=True)
            elif (machine, len(self._victims)) not in redone:
                redone.add((machine, len(self._victims)))
                weigh(machine, local=False)
        return True

    def _clear_widely(self, stuck: Shape) -> bool:
        """Empty whole nodes, in case unlike tasks then fit in another arrangement."""
        sketch = self._sketch
        if not sketch.may_rearrange(stuck):
            return False
        others = (machine for shape, _ in sketch.unit.members for machine in self._nodes(shape))
        for machine in islice(chain(list(sketch.seated), others), 2 * sketch.unit.size):
            if not sketch.may_rearrange(stuck):
                break
            before = len(self._victims)
            for task in _in_order(filter(sketch.stays, machine.tasks)):
                if victim := self._victim(task, self._right.ground(task)):
                    sketch.take(victim.tasks)
                    self._victims.append(victim)
            if len(self._victims) > before and not sketch.seat_rest():
                return True
        return False

    def _nodes(self, shape: Shape) -> Iterator[Machine]:
        """Nodes that evictions might clear, the likeliest first."""
        right, stays = self._right, self._sketch.stays
        pool = right.cluster.pools[shape.partition]
        possible = pool.copies_when_empty(shape) > 0
        rows = (-pool.closeness(shape) * possible).argsort(kind="stable")[:NEAREST_NODES]
        unseen = possible.tolist()
        for row in rows.tolist():
            if unseen[row]:
                unseen[row] = False
                yield pool.machines[row]
        for task in right.candidates(pool):
            if unseen[task.machine.row] and stays(task) and right.ground(task):
                unseen[task.machine.row] = False
                yield task.machine

    def _clear(self, machine: Machine, shape: Shape, local: bool) -> list[Victim] | None:
        """The victims that make room for one more task on a node. Leaves the sketch as it was."""
        sketch, grounds = self._sketch, self._grounds(machine, shape)
        if not grounds or not can_host(machine, shape):
            return None
        if victims := self._take_in_order(machine, shape, grounds, local, strict=True):
            return victims
        best = sketch.room(machine).copy()
        for task in grounds:
            best.give(task.shape, task.gpus)
        if not best.copies(shape):
            return None
        # Small victims can use up what a queue owes, where one large victim would have done.
        victims = self._take_in_order(machine, shape, grounds, local, strict=False) or []
        victims.sort(key=self._share)
        allowed = self._evict(machine, shape, victims)
        for victim in allowed:
            sketch.put_back(victim.tasks)
        return allowed

    def _grounds(self, machine: Machine, shape: Shape) -> dict[Task, Ground]:
        """The tasks that may be evicted from a node, or none if the rest leave too little."""
        grounds, taken, ground_for = {}, self._sketch.taken, self._right.ground
        slack: dict[str, int] = {}
        for task in machine.tasks:
            if task.leaving or task in taken:
                continue
            if ground := ground_for(task):
                grounds[task] = ground
                continue
            slack = slack or {name: machine.size.get(name, 0) - n for name, n in shape.need}
            for name, amount in task.shape.need:
                if name in slack:
                    slack[name] -= amount
                    if slack[name] < 0:
                        return {}
        return grounds

    def _take_in_order(
        self,
        machine: Machine,
        shape: Shape,
        grounds: dict[Task, Ground],
        local: bool,
        *,
        strict: bool,
    ) -> list[Victim] | None:
        """If `strict`, each victim must be allowed after those before it have gone."""
        sketch, room = self._sketch, self._sketch.room(machine).copy()
        victims: list[Victim] = []
        taken: list[Task] = []
        lacking = room.lacking(shape)
        for task in _in_order(grounds) if lacking else ():
            if lacking.isdisjoint(task.shape.needs):
                continue
            ground = self._right.ground(task) if strict and taken else grounds[task]
            if victim := self._victim(task, ground, local=local):
                victims.append(victim)
                _on_node(machine, victim, room.give)
                if not (lacking := room.lacking(shape)):
                    break
                sketch.discount(victim.tasks)
                taken += victim.tasks
        sketch.recount(taken)
        if lacking:
            return None
        needed = victims[-1:]
        for victim in reversed(victims[:-1]):
            _on_node(machine, victim, room.take)
            if not room.copies(shape) or _goes_anyway(victim, needed):
                _on_node(machine, victim, room.give)
                needed.append(victim)
        return needed[::-1]

    def _evict(self, machine: Machine, shape: Shape, estimate: list[Victim]) -> list[Victim]:
        """Take the victims in full, if they are still allowed and still make room."""
        sketch = self._sketch
        victims: list[Victim] = []
        for planned in estimate:
            victim = self._victim(planned.lead, self._right.ground(planned.lead))
            if not victim or (victim.whole and not planned.whole):
                break
            sketch.take(victim.tasks)
            victims.append(victim)
            if sketch.room(machine).copies(shape):
                return victims
        for victim in victims:
            sketch.put_back(victim.tasks)
        return []

    def _share(self, victim: Victim) -> float:
        task = victim.lead
        tasks = len(task.job.tasks) if victim.whole else 1
        pool, shape = key = task.machine.pool, task.shape
        if key not in self._shares:
            self._shares[key] = pool.share(shape.ask)
        return tasks * self._shares[key]

    def _cost(self, victims: list[Victim]) -> Cost:
        """The worst rank among the victims, then the work that would be lost."""
        fresh = [victim for victim in victims if victim.lead.grant.stop is None]
        if not fresh:
            return (0,)
        now = self._right.cluster.now
        worst: Cost = ()
        starved, lost = False, 0.0
        for victim in fresh:
            task, job = victim.lead, victim.lead.job
            home, coordinator = not task.grant.borrowed, task.shape.coordinator
            worst = max(worst, (home, victim.whole, job.priority, coordinator, task.part.rank))
            # A gang that was hard to start is hard to start again, however little it has done.
            starved |= victim.whole and job.starved
            lost += self._share(victim) * (now - task.grant.create_time + 1)
        newest = (-fresh[0].lead.job.serial, -fresh[0].lead.grant.index)
        return (1, *worst, starved, round(lost, 9), len(fresh), *newest)

    def _spare(self, limited: bool) -> None:
        """Put back, dearest first, each victim without which the unit can still be seated."""
        sketch = self._sketch
        needed: list[Victim] = []
        broken = set()
        for victim in sorted(self._victims, key=lambda v: self._cost([v]), reverse=True):
            if not victim.whole and victim.lead.job in broken:
                needed.append(victim)
                continue
            sketch.put_back(victim.tasks)
            displaced = self._displace(victim)
            moved: list[Spot] = []
            if (limited and sketch.obstacle()) or sketch.seat_rest(moved):
                for spot in moved:
                    sketch.unseat(spot)
                sketch.take(victim.tasks)
                for spot in displaced:
                    sketch.seat(spot)
                needed.append(victim)
                if victim.whole:
                    broken.add(victim.lead.job)
        self._victims = needed[::-1]

    def _displace(self, victim: Victim) -> list[Spot]:
        """Unseat the tasks that no longer fit now that a victim is back."""
        displaced = []
        for task in victim.tasks:
            room = self._sketch.room(task.machine)
            for spot in self._sketch.seated.get(task.machine, [])[::-1]:
                if room.overdrawn(spot.shape, spot.gpus):
                    self._sketch.unseat(spot)
                    displaced.append(spot)
        return displaced


def _in_order(tasks: Iterable[Task]) -> Iterator[Task]:
    """Tasks in victim order. One whose job has run out of spare tasks meanwhile drops back."""
    heap = [(victim_order(task), task.grant.id, task) for task in tasks]
    heapq.heapify(heap)
    while heap:
        order, number, task = heapq.heappop(heap)
        if not order[2] and task.part.spare <= 0:
            heapq.heappush(heap, (victim_order(task), number, task))
        else:
            yield task


def _on_node(
    machine: Machine, victim: Victim, change: Callable[[Shape, tuple[int, ...]], None]
) -> None:
    for task in victim.tasks:
        if task.machine is machine:
            change(task.shape, task.gpus)


def _goes_anyway(victim: Victim, needed: list[Victim]) -> bool:
    return any(other.whole and other.lead.job is victim.lead.job for other in needed)


def _counts(task: Task, obstacle: Obstacle) -> bool:
    """Whether evicting a task brings a limit nearer to being met."""
    return obstacle.usage in task.usages and obstacle.resource in task.shape.resources
