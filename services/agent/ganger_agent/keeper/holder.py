"""The main process of the systemd unit that holds the keepers and their tasks.

It keeps the unit's cgroup there. When the unit is stopped it sends SIGTERM to the keepers alone,
which give their tasks the grace period, and it ends when they have.

Run as a script, by `python -I -S`, which finds no installed package by itself.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Collection
from pathlib import Path

sys.path.append(os.path.normpath(f"{__file__}/../../.."))

from ganger_agent.keeper.system import linux, processes

RECHECK_SECONDS = 0.2
FROZEN_SECONDS = 1.0
"""A task that its user has stopped is woken by its keeper in less than this."""


def keepers() -> list[int]:
    """The pids of the keepers in this process's cgroups, and of their fork servers."""
    own, found = linux.read("/proc/self/cgroup"), []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            ours = linux.read(f"{process}/cgroup") == own and process.stat().st_uid == os.geteuid()
            if ours and "/ganger_agent/keeper/__main__.py\0" in linux.read(f"{process}/cmdline"):
                found.append(int(process.name))
    return found


def is_frozen(keeper: int, all_keepers: Collection[int]) -> bool:
    """Only an agent could thaw its task, and the agent has stopped before this unit."""
    children = [pid for pid in linux.children(keeper) if linux.start_ticks(pid) is not None]
    return bool(children) and all(
        is_frozen(pid, all_keepers) if pid in all_keepers else processes.is_stopped(pid)
        for pid in children
    )


def hold() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    signal.sigwait([signal.SIGTERM])
    told: set[int] = set()
    last_at_work = time.monotonic()
    while left := keepers():
        for pid in set(left) - told:
            processes.send(pid, signal.SIGTERM)
        told.update(left)
        if not all(is_frozen(pid, left) for pid in left):
            last_at_work = time.monotonic()
        elif time.monotonic() > last_at_work + FROZEN_SECONDS:
            # systemd would wake a frozen container to stop it, beside the task's replacement.
            linux.kill(reversed(linux.family(left)))
        time.sleep(RECHECK_SECONDS)


if __name__ == "__main__":
    hold()
