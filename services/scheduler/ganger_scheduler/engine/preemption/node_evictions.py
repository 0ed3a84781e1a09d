"""Evictions that a node asks for: it is over-committed, a GPU is retired, or it is drained."""

import math
from collections import Counter, defaultdict
from dataclasses import replace

from ganger_scheduler.engine.outputs import Stop, StopCause
from ganger_scheduler.engine.state.amounts import NODE_COUNTS
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.jobs import Job, Part, Task
from ganger_scheduler.engine.state.nodes import Machine, Room


class Pressure:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._watched: dict[Machine, None] = {}
        self.doomed: dict[Task, Stop] = {}
        """The tasks that go at a node's deadline unless things change."""
        self._going: defaultdict[Part, Counter[float]] = defaultdict(Counter)
        """During a review, how many of each part's tasks go at each time."""
        self.due = math.inf

    def watch(self, machine: Machine) -> None:
        if machine.node.overcommit_time is not None or machine.node.drain_time is not None:
            self._watched[machine] = None

    def review(self) -> None:
        """Choose the victims afresh, mark them, and revoke those whose deadline has come."""
        if not self._watched and not self.doomed:
            return
        cluster, before, self.doomed = self._cluster, self.doomed, {}
        self.due, revoked = math.inf, []
        for machine in sorted(self._watched, key=_deadline):
            self._choose(machine)
        self._going.clear()
        for task in before:
            if task.grant.id in cluster.tasks and not task.revoked and not task.leaving:
                cluster.reprieved[task] = None
        for task, stop in list(self.doomed.items()):
            notice = self.notice(task)
            assert stop.kill_time is not None and notice.kill_time is not None
            if notice.kill_time <= cluster.now:
                left = max(stop.kill_time - cluster.now, 0) + cluster.config.preemption.grace
                cluster.revoke(task, cluster.stop_now(stop.cause, stop.message, left))
                revoked.append(task.job)
                del self.doomed[task]
            else:
                self.due = min(self.due, notice.kill_time)
                if not task.leaving:
                    cluster.reprieved.pop(task, None)
                    cluster.mark(task, notice)
        cluster.refile_all(revoked)

    def notice(self, task: Task) -> Stop:
        """A doomed task's mark. One that needs more than the cluster's grace is signalled early."""
        cluster, stop = self._cluster, self.doomed[task]
        assert stop.kill_time is not None
        extra = cluster.grace_of(task.job) - cluster.config.preemption.grace
        early = extra and cluster.signal_victims
        return replace(stop, kill_time=stop.kill_time - extra) if early else stop

    def _hasten(self, tasks: list[Task], deadline: float) -> None:
        """A deadline also binds those that are stopping already, with a long grace period."""
        cluster = self._cluster
        usual = cluster.config.preemption.grace
        for task in tasks:
            if task.revoked and task.job.demand.grace > usual:
                if deadline <= cluster.now:
                    cluster.hasten(task, usual)
                else:
                    self.due = min(self.due, deadline)

    def _choose(self, machine: Machine) -> None:
        node, pressed = machine.node, False
        running = [task for task in machine.tasks if not task.revoked]
        if node.overcommit_time is not None and _overdrawn(machine.room):
            pressed = True
            time = node.overcommit_time
            self._hasten([task for task in machine.tasks if _in_the_way(task)], time)
            room = machine.room.copy()
            staying = []
            for task in machine.tasks:
                if task.revoked or self._goes_by(task, time):
                    room.give(task.shape, task.gpus)
                else:
                    staying.append(task)
            for task in self._fewest(room, staying):
                retired = [index for index in task.gpus if index not in node.gpus]
                what = f"lost GPU {retired[0]}" if retired else "shrank below what it was running"
                self._doom(task, Stop(StopCause.NODE_SHRUNK, f"node {node.name} {what}", time))
        if node.drain_time is not None:
            self._hasten(list(machine.tasks), node.drain_time)
            stop = Stop(StopCause.NODE_SHRUNK, f"node {node.name} is drained", node.drain_time)
            for task in running:
                self._doom(task, stop)
        elif not pressed:
            # It can only become over-committed by being put again.
            del self._watched[machine]

    def _fewest(self, room: Room, tasks: list[Task]) -> list[Task]:
        """The newest tasks, coordinators last, without which a node fits, and no more."""
        tasks.sort(key=lambda task: (task.shape.coordinator, -task.grant.id))
        spare = {task.part: task.part.live - task.part.needed for task in tasks}
        left = dict.fromkeys(tasks)
        by_job: defaultdict[Job, list[Task]] = defaultdict(list)
        for task in tasks:
            by_job[task.job].append(task)
        chosen: list[list[Task]] = []
        # Tasks on a retired device have to go, so they come before any choice is made.
        for must in (True, False):
            for task in tasks:
                on_retired = any(index not in task.machine.node.gpus for index in task.gpus)
                if task in left and (on_retired if must else _in_excess(room, task)):
                    spare[task.part] -= 1
                    whole = spare[task.part] < 0
                    group = [t for t in by_job[task.job] if t in left] if whole else [task]
                    for each in group:
                        del left[each]
                        room.give(each.shape, each.gpus)
                    chosen.append(group)
        needed: list[Task] = []
        for group in reversed(chosen):
            for task in group:
                room.take(task.shape, task.gpus)
            if _overdrawn(room):
                for task in group:
                    room.give(task.shape, task.gpus)
                needed += group
        return needed

    def _goes_by(self, task: Task, time: float) -> bool:
        stop = self.doomed.get(task)
        return stop is not None and stop.kill_time is not None and stop.kill_time <= time

    def _doom(self, task: Task, stop: Stop) -> None:
        """Doom a task, and with it the whole job if its minimum cannot do without."""
        assert stop.kill_time is not None
        time, part = stop.kill_time, task.part
        if self._goes_by(task, time):
            return
        self._put(task, stop)
        gone = part.needed and sum(n for at, n in self._going[part].items() if at <= time)
        if part.live - gone < part.needed:
            for other in task.job.tasks:
                if not other.revoked and not self._goes_by(other, time):
                    self._put(other, stop)

    def _put(self, task: Task, stop: Stop) -> None:
        going = self._going[task.part]
        if later := self.doomed.get(task):
            going[later.kill_time or 0] -= 1
        going[stop.kill_time or 0] += 1
        self.doomed[task] = stop


def _deadline(machine: Machine) -> float:
    times = (machine.node.overcommit_time, machine.node.drain_time)
    return min((time for time in times if time is not None), default=math.inf)


def _overdrawn(room: Room) -> bool:
    # Ports are the caller's to settle: a narrower range is no reason to evict.
    amounts = [free for name, free in room.free.items() if name not in NODE_COUNTS]
    return min([*amounts, *room.devices.values()], default=0) < 0


def _in_excess(room: Room, task: Task) -> bool:
    return any(room.free[name] < 0 for name, _ in task.shape.ask)


def _in_the_way(task: Task) -> bool:
    machine = task.machine
    return _in_excess(machine.room, task) or not set(task.gpus) <= set(machine.node.gpus)
