"""What `ganger up` turns into once its cluster is up: the same process, which only supervises.

It imported gRPC and much else for its forks' sake, and an exec is the one way to give that back.
"""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from ganger.local import LIFELINE_VARIABLE
from ganger_cli.local.supervisor import Supervisor
from ganger_common.process.stopping import FORCE_SIGNAL, STOP_SIGNALS, StopRequest

CLIENT_FILE = "client.toml"
DRAFT_FILE = f".{CLIENT_FILE}.next"
"""Takes its name only once the new program can hear a signal, for people wait for that name."""
_HELD_SIGNALS = (*STOP_SIGNALS, FORCE_SIGNAL, signal.SIGHUP)


async def exec_supervisor(
    supervisor: Supervisor,
    greeting: str,
    lifeline: str | None,
    requested: asyncio.Event,
    detached: bool,
) -> None:
    """Returns only if a stop has been requested. `lifeline` is this process's own."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _HELD_SIGNALS)
    try:
        await asyncio.sleep(0.001)  # For a signal that has come already.
        if requested.is_set():
            return
        if lifeline:
            os.set_inheritable(int(lifeline), True)
            os.environ[LIFELINE_VARIABLE] = lifeline
        # In pieces, since one argument may have only 128 KiB.
        charge = json.dumps(supervisor.hand_over())
        pieces = (charge[start : start + 2**16] for start in range(0, len(charge), 2**16))
        arguments = ["-P", "-m", __name__, greeting, str(supervisor.log("up")) * detached, *pieces]
        os.execv(sys.executable, [sys.executable, *arguments])
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _HELD_SIGNALS)


async def _reside(greeting: str, log: str, *charge: str) -> None:
    stop = StopRequest()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HELD_SIGNALS)
    supervisor = Supervisor.take_over(json.loads("".join(charge)))
    try:
        Path(supervisor.directory, DRAFT_FILE).replace(supervisor.directory / CLIENT_FILE)
        with suppress(OSError):
            os.write(1, os.fsencode(greeting))
        if log:
            _leave_the_terminal(Path(log))
        await stop.made.wait()
    finally:
        await supervisor.stop(stop.forced)


def _leave_the_terminal(log: Path) -> None:
    """Standard output goes last, since its end tells `up --detach` to return."""
    with Path(os.devnull).open("rb") as nothing, log.open("ab") as output:
        for descriptor, file in ((0, nothing), (2, output), (1, output)):
            os.dup2(file.fileno(), descriptor)


if __name__ == "__main__":
    asyncio.run(_reside(*sys.argv[1:]))
