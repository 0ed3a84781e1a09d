"""Clearing up after a keeper that was killed."""

import asyncio
import contextlib
import signal
from pathlib import Path

from ganger_agent.host.cgroups import CONTROLLERS
from ganger_agent.keeper.limits import cgroup_prefix
from ganger_agent.keeper.system import linux
from ganger_agent.keeper.wire import Message

RECHECK_SECONDS = 0.02


async def clear_remains(journal: Message, cgroups: Message) -> None:
    """Kill what is left of a task, and wait until it has gone.

    As a rule the fork server has done it. If that was killed too, the processes are known by the
    pids and start times in the journal, and by their cgroups.
    """
    known = {
        int(key.split()[1]): ticks
        for key, ticks in journal.items()
        if key.startswith("process ") and ticks is not None
    }
    leaders = set(known)
    parents = {cgroups[name] for name in (*CONTROLLERS, "devices") if name in cgroups}
    pattern = f"{cgroup_prefix(journal.get('keeper', ''))}*"
    groups = [path for parent in parents for path in Path(parent).glob(pattern)]
    while True:
        alive = [pid for pid, ticks in known.items() if linux.start_ticks(pid) == ticks]
        alive += [int(pid) for path in groups for pid in linux.read(f"{path}/cgroup.procs").split()]
        if not alive:
            break
        family = linux.family(alive)
        known |= {pid: ticks for pid in family if (ticks := linux.start_ticks(pid)) is not None}
        for leader in leaders.intersection(alive):
            linux.signal_group(leader, signal.SIGKILL)
        linux.kill(family)
        await asyncio.sleep(RECHECK_SECONDS)
    for path in groups:
        with contextlib.suppress(OSError):
            path.rmdir()
