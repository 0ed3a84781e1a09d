"""The main process of the systemd unit that holds the keepers and their tasks.

It keeps the unit's cgroup there. When the unit is stopped it sends SIGTERM to the keepers alone,
which give their tasks the grace period, and it ends when they have.

Run as a script, by `python -I -S`, with nothing but the standard library.
"""

import contextlib
import os
import signal
import time
from pathlib import Path

RECHECK_SECONDS = 0.2


def keepers() -> list[int]:
    """Those in this process's cgroups, and their fork servers."""
    own, found = Path("/proc/self/cgroup").read_bytes(), []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            ours = (
                process / "cgroup"
            ).read_bytes() == own and process.stat().st_uid == os.geteuid()
            if ours and b"/ganger_agent/keeper/__main__.py\0" in (process / "cmdline").read_bytes():
                found.append(int(process.name))
    return found


def hold() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    signal.sigwait([signal.SIGTERM])
    told: set[int] = set()
    while left := keepers():
        for pid in set(left) - told:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGTERM)
        told.update(left)
        time.sleep(RECHECK_SECONDS)


if __name__ == "__main__":
    hold()
