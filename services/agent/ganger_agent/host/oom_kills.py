"""The processes that the kernel has killed for want of memory."""

import contextlib
import os
import re
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ganger_agent.keeper.system.linux import read

_FIRST_PID_NAMESPACE = "pid:[4026531836]"
_CHOSEN = re.compile(r"oom-kill:.*?(?:,oom_memcg=(.*?)|,global_oom),task_memcg=.*,pid=(\d+),")
_KILLED = re.compile(r"Killed process (\d+) .*anon-rss:(\d+)kB.*shmem-rss:(\d+)kB")


@dataclass
class OomKill:
    time: float
    pid: int | None = None
    """None where the kernel's log cannot be read."""
    held: int = 0
    for_host: bool = False
    """Whether the process is known to have been killed because the host ran short."""


class OomKills:
    """From the kernel's log where that may be read, and otherwise from its count of them."""

    def __init__(self) -> None:
        self._log: int | None = None
        with contextlib.suppress(OSError):
            # In any other, the log's pids are not ours.
            if str(Path("/proc/self/ns/pid").readlink()) == _FIRST_PID_NAMESPACE:
                self._log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        self._count = _count()
        self._chosen: tuple[int, str | None] | None = None
        self._looked = False

    def close(self) -> None:
        if self._log is not None:
            os.close(self._log)

    def news(self, cgroups: Collection[Path | None]) -> list[OomKill]:
        """Since the last call, but for those of a cgroup that ran short and is not among these.

        The first call has all that the log still holds.
        """
        if self._log is None:
            before, self._count = self._count, _count()
            return [OomKill(time.time()) for _ in range(self._count - before)]
        kills = []
        for age, line in self._lines(self._log):
            if found := _CHOSEN.match(line):
                self._chosen = int(found[2]), found[1]
            elif found := _KILLED.search(line):
                # The log's clock drifts, so it is asked only about the time before the agent.
                when = time.time() if self._looked else time.time() - age
                kill = OomKill(when, int(found[1]), (int(found[2]) + int(found[3])) * 1024)
                # The kernel leaves the reason out when it kills many at once.
                pid, cgroup = self._chosen or (None, None)
                kill.for_host = pid == kill.pid and (cgroup is None or Path(cgroup) in cgroups)
                if kill.for_host or pid != kill.pid:
                    kills.append(kill)
        self._looked = True
        return kills

    @staticmethod
    def _lines(log: int) -> Iterator[tuple[float, str]]:
        """Each of the kernel's own new lines, with its age in seconds."""
        while True:
            try:
                record = os.read(log, 8192).decode(errors="replace")
            except BrokenPipeError:
                continue  # Some were overwritten before they were read.
            except OSError:
                return
            if not record:
                return
            heading, _, line = record.partition(";")
            priority, _, microseconds, *_ = heading.split(",")
            if int(priority) < 8:
                yield time.monotonic() - int(microseconds) / 1e6, line


def _count() -> int:
    _, _, rest = read("/proc/vmstat").partition("\noom_kill ")
    return int(rest.partition("\n")[0] or 0)
