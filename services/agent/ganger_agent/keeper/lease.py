"""Freezes all of a task's processes when its lease runs out, and thaws them when it is renewed."""

import os
import signal

from ganger_agent.keeper.system import linux, processes
from ganger_agent.keeper.system.events import uptime
from ganger_agent.keeper.system.processes import Processes

_MOST_ROUNDS = 1000
"""A process that is not ours to stop, such as sudo's, may go on forking."""


class Lease:
    """The time until which a keeper's task may run, and the processes frozen after it."""

    def __init__(self, since: float, seconds: float) -> None:
        self._seconds = seconds
        self.expire_time = since + seconds
        self.freeze_time: float | None = None
        self._stopped = Processes()

    def renew(self, since: float, seconds: float) -> None:
        self._seconds, self.expire_time = seconds, since + seconds

    def extend(self, since: float) -> None:
        if uptime() < self.expire_time:
            self.expire_time = max(self.expire_time, since + self._seconds)

    def freeze(self) -> None:
        """Goes round again for any process that was being forked meanwhile."""
        self.freeze_time, seen = uptime(), Processes()
        for _ in range(_MOST_ROUNDS):
            family = linux.family(linux.children(os.getpid()))
            new = Processes(pid for pid in family if pid not in seen).alive()
            if not new and not any(map(processes.is_running, self._stopped.alive())):
                return
            seen.add(new)
            # A process that its user has stopped is left stopped afterwards.
            self._stopped.add(pid for pid in new if not processes.is_stopped(pid))
            for pid in new:
                processes.send(pid, signal.SIGSTOP)
            os.sched_yield()

    def thaw(self) -> None:
        """Children first, so that no parent finds one stopped."""
        for pid in reversed(self._stopped.alive()):
            processes.send(pid, signal.SIGCONT)
        self.freeze_time, self._stopped = None, Processes()
