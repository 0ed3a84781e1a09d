"""A machine: its agent, a stand-in for the process runtime, and what truly runs there."""

import math
from types import SimpleNamespace

from ganger.v1 import task_pb2
from ganger.v1.agent_pb2 import Gpu, NodeReport
from ganger_agent.core import AgentCore, Left
from ganger_agent.orders import Orders
from ganger_agent.runtime import Adopt, Ended, Extension, Lease, Release, Running, Signal, Start
from ganger_nodes.core.liveness import FREEZE_SECONDS
from tests.faults.agent import AgentProcess

VCORES, GPUS, PORTS = 6, 2, 8
SIGTERM_CODE, SIGKILL_CODE = 143, 137
_NO_LEASE = Lease(-math.inf, 0)


class Run:
    """A task under its keeper, which outlives the agent."""

    def __init__(self, host, assignment):
        self.host = host
        self.task, self.grant = assignment.task, assignment.grant
        self.id = self.task.id
        self.start_time = self.end_time = self.exit_code = None
        self.signalled = False
        self.collateral = False
        """It failed because a peer went."""
        self.alive = True
        self.result = None
        self.synced = False
        self.frozen = False
        self.expire_time = self._lease_seconds = None
        self._put_off = []
        """What it would have done while it was frozen."""
        self._clock = host.clock

    @property
    def can_write(self):
        return self.alive and not self.frozen

    def renew(self, lease):
        self._lease_seconds = lease.seconds
        self._run_until(lease.since + lease.seconds)

    def extend(self, since):
        if self._clock.now < self.expire_time:
            self._run_until(max(self.expire_time, since + self._lease_seconds))

    def _run_until(self, time):
        clock, self.expire_time = self._clock, time
        clock.at(
            max(time, clock.now) + FREEZE_SECONDS / 2 * clock.random.random(), self._freeze, time
        )
        if self.frozen and clock.now < time:
            clock.log(self.host.name, "thaws", self.id)
            self.frozen, put_off, self._put_off = False, self._put_off, []
            self.host.audit.thawed(self)
            for action, arguments in put_off:
                clock.after(clock.span(0.001, 1), action, *arguments)

    def _freeze(self, time):
        if self.can_write and time == self.expire_time:
            self._clock.log(self.host.name, "freezes", self.id)
            self.host.audit.tally["freezes"] += 1
            self.frozen = True

    def begin(self):
        if self.frozen:
            self._put_off.append((self.begin, ()))
        elif self.alive and not self.signalled:
            self.start_time = self._clock.now
            self.host.report(self, Running(self.id, self.start_time))
            self.host.programs.began(self)

    def finish(self, code, collateral=False):
        """The program ends of its own accord."""
        if self.frozen:
            self._put_off.append((self.finish, (code, collateral)))
        elif self.alive and self.exit_code is None:
            self.collateral = collateral
            self._exit(code)

    def stop(self, kill_time):
        """SIGTERM now, which kills it, or is trapped or ignored; SIGKILL at the time."""
        clock = self._clock
        if self.frozen and not kill_time:
            clock.log(self.host.name, "kills the frozen", self.id)
            if self.exit_code is None:
                self.signalled, self.end_time = True, clock.now
                self.exit_code = None if self.start_time is None else SIGKILL_CODE
            self.frozen = False
            self._vanish()
        if self.frozen:
            self._put_off.append((self.stop, (kill_time,)))
        if not self.can_write or self.exit_code is not None:
            return
        if not self.signalled:
            clock.log(self.host.name, "signals", self.id)
            self.signalled = True
            if self.start_time is None:
                clock.after(0.001, self._vanish)
            elif clock.chance(0.5):
                clock.after(0.001, self._exit, SIGTERM_CODE)
            elif clock.chance(0.6):
                clock.after(clock.span(0.01, 10), self._exit, 0)
        if self.start_time is not None:
            clock.at(max(kill_time, clock.now), self._exit, SIGKILL_CODE)

    def destroy(self):
        """It dies with its keeper, and leaves no result."""
        if self.alive:
            self.alive = False
            del self.host.live[self.id]
            if self.exit_code is None:
                self.host.programs.died(self)

    def _exit(self, code):
        clock = self._clock
        if self.frozen:
            self._put_off.append((self._exit, (code,)))
        elif self.alive and self.exit_code is None:
            clock.log(self.host.name, self.id, "exits with", code)
            self.exit_code, self.end_time = code, clock.now
            # Children may outlast the main process, and hold its devices.
            clock.after(0 if self.signalled else clock.span(0.0001, 2), self._vanish)
            if code or self.signalled:
                self.host.programs.died(self)

    def _vanish(self):
        if self.frozen:
            self._put_off.append((self._vanish, ()))
        elif self.alive:
            self.alive = False
            del self.host.live[self.id]
            self.end_time = self.end_time or self._clock.now
            self.synced = self.id not in self.host.watched
            self.result = Ended(
                self.id,
                task_pb2.TASK_OUTCOME_EXITED,
                exit_code=self.exit_code,
                start_time=self.start_time,
                end_time=self.end_time,
                signalled=self.signalled,
            )
            self.host.report(self, self.result)


class Host:
    def __init__(self, clock, name, programs, audit):
        self.clock = clock
        self.name = name
        self.programs = programs
        self.runs = {}
        self.live = {}
        self.watched = set()
        """The tasks that the present agent has started or adopted."""
        self.boots = 0
        self.faulty_until = 0
        """Until then, launches fail."""
        self.agent = AgentProcess(clock, name, self._build, audit)
        self._take_orders()
        self.agent.on_crash.append(self._forget)
        self.audit = audit
        self._lease = _NO_LEASE
        self._unleased = {}
        self._verdicts = {}
        """The journals of tasks that never began."""
        self._report = NodeReport(
            name=name,
            address=f"{name}.example",
            resources={"vcores": VCORES, "memory": 65536, "gpu": GPUS},
            gpus=[Gpu(index=index) for index in range(GPUS)],
            first_port=20000,
            last_port=20000 + PORTS - 1,
        )

    def lose_power(self):
        self.agent.crash("with its host")
        self.boots += 1
        for run in self.runs.values():
            if run.alive or (not run.synced and self.clock.chance(0.5)):
                self.audit.wreck(run.id)
                run.destroy()
                run.result = None

    def kill_keeper(self, run):
        self.audit.wreck(run.id)
        run.destroy()
        self.report(run, _lost(run.id))

    def see_refusal(self):
        self.agent.post(AgentCore.saw_nodes_down, self.clock.now)

    def report(self, run, event):
        if run.id in self.watched:
            self._observe(event)

    def _build(self, stored, now):
        return AgentCore(
            stored,
            now,
            name=self.name,
            nodes=[self._report],
            boot_id=f"boot-{self.boots}",
        )

    def _take_orders(self):
        runtime = SimpleNamespace(perform=(passed := []).append)
        orders = Orders(self.agent, runtime, self._observe)

        def perform(order):
            """Outside `Orders`, which would catch the audit's failures."""
            orders.perform(order)
            while passed:
                self._perform(passed.pop(0))

        self.agent.perform = perform

    def _forget(self):
        self._take_orders()
        self.watched, self._lease, self._unleased = set(), _NO_LEASE, {}

    def _observe(self, event):
        self.agent.after(0.0001, self.agent.post, AgentCore.observed, event)

    def _perform(self, order):
        match order:
            case Start(assignment):
                self._start(assignment)
            case Adopt(assignment, may_start):
                self._adopt(assignment, may_start)
            case Signal(task_id) if self._unleased.pop(task_id, None):
                self._fail(_lost(task_id))
            case Signal(task_id, kill_time) if task_id in self.watched and task_id in self.runs:
                self.runs[task_id].stop(kill_time)
            case Lease():
                self._lease, waiting, self._unleased = order, self._unleased, {}
                for run in self._watched_runs():
                    run.renew(order)
                for assignment in waiting.values():
                    self._start(assignment)
            case Extension(since):
                if self._leased:
                    self._lease = Lease(max(since, self._lease.since), self._lease.seconds)
                for run in self._watched_runs():
                    run.extend(since)
            case Release(task_id):
                self.watched.discard(task_id)
            case Left():
                self.agent.after(0, self.agent.crash, "on leaving")

    @property
    def _leased(self):
        return self.clock.now < self._lease.since + self._lease.seconds

    def _watched_runs(self):
        return [run for run in self.live.values() if run.id in self.watched]

    def _start(self, assignment):
        clock, task_id = self.clock, assignment.task.id
        self.watched.add(task_id)
        if not self._leased:
            self._unleased[task_id] = assignment
            return
        self.audit.launching(self, assignment)
        if clock.now < self.faulty_until:
            self._fail(Ended(task_id, task_pb2.TASK_OUTCOME_NODE_FAULT, "a port is taken"))
            return
        clock.log(self.name, "spawns", task_id)
        run = Run(self, assignment)
        self.audit.spawning(run)
        self.runs[task_id] = self.live[task_id] = run
        run.renew(self._lease)
        clock.after(clock.span(0.001, 0.5), run.begin)

    def _adopt(self, assignment, may_start):
        task_id = assignment.task.id
        self.watched.add(task_id)
        if task_id in self._unleased:
            return
        if (run := self.runs.get(task_id)) is None:
            if task_id in self._verdicts:
                self._observe(self._verdicts[task_id])
            elif may_start:
                self._start(assignment)
            else:
                self._fail(_lost(task_id))
        elif not run.alive:
            self._observe(run.result or _lost(task_id))
        else:
            if run.start_time is not None:
                self._observe(Running(task_id, run.start_time))

    def _fail(self, ended):
        self._verdicts[ended.task_id] = ended
        self._observe(ended)


def _lost(task_id):
    return Ended(task_id, task_pb2.TASK_OUTCOME_LOST, "it left no result")
