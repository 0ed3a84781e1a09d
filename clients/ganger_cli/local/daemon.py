"""Leaving `ganger up` to run in the background, and stopping it later."""

import fcntl
import math
import os
import signal
import sys
import time
from pathlib import Path

from ganger.errors import GangerError, Reason
from ganger_cli.local.supervisor import NOTICE_SECONDS, WAITING_FOR_TASKS
from ganger_common.process.stopping import FORCE_SIGNAL, STOP_SIGNALS

LOCK_FILE = "up.lock"
"""`ganger up` locks this file while it runs, and writes its pid there."""
PID_SECONDS = 0.5
"""How long to wait for the pid of an `up` that has only just taken the lock."""


def detach() -> None:
    """Return in a fork with a session of its own. This process ends when that one is ready.

    The fork says so by printing and then closing its standard output. Until then it has our
    standard error, so its warnings and the cause of a failure show as in the foreground.
    """
    # A standard descriptor that is closed would be given to something else, and then replaced.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    ours, theirs = os.pipe()
    if (pid := os.fork()) == 0:
        os.setsid()
        os.dup2(theirs, 1)
        os.close(ours)
        os.close(theirs)
        return
    os.close(theirs)
    caught = []

    def give_up(number: int, _: object) -> None:
        caught.append(number)
        os.kill(pid, signal.SIGTERM)

    heeded = [
        each
        for each in (*STOP_SIGNALS, signal.SIGHUP)
        if signal.getsignal(each) is not signal.SIG_IGN
    ]
    for number in heeded:
        signal.signal(number, give_up)
    with open(ours, "rb") as pipe:  # noqa: PTH123
        greeting = pipe.read()
    for number in heeded:
        signal.signal(number, signal.SIG_DFL)
    if greeting and not caught:
        sys.stdout.buffer.write(greeting)
        sys.exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if caught or code > 0:
        sys.exit(128 + caught[0] if caught else code)
    raise GangerError(Reason.WRONG_STATE, "the cluster was stopped before it came up")


def leave_terminal(log: Path) -> None:
    """Standard output goes last, since its end tells `up --detach` to return."""
    with Path(os.devnull).open("rb") as nothing, log.open("ab") as output:
        for descriptor, file in ((0, nothing), (2, output), (1, output)):
            os.dup2(file.fileno(), descriptor)


def bring_down(directory: Path, *, force: bool = False) -> bool:
    """Stop the `ganger up` that holds a directory, and wait. False if none does."""
    lock = directory / LOCK_FILE
    if not lock.exists():
        message = f"`ganger up` has never run in {directory}, and `down` stops nothing else"
        raise GangerError(Reason.NOT_FOUND, message)
    deadline, number = time.monotonic() + PID_SECONDS, FORCE_SIGNAL if force else signal.SIGTERM
    while (holder := lock_holder(lock)) is not None and not _ask_to_stop(holder, lock, number):
        if time.monotonic() > deadline:
            message = (
                f"a cluster runs in {directory}, but not as a process that you can stop from here: "
                "run this as the user who started it, and in the same container"
            )
            raise GangerError(Reason.FORBIDDEN, message)
        time.sleep(0.02)
    if holder is None:
        return False
    notice_time = math.inf if force else time.monotonic() + NOTICE_SECONDS
    while lock_holder(lock) == holder:
        if time.monotonic() > notice_time:
            notice_time = math.inf
            print(WAITING_FOR_TASKS, file=sys.stderr)
        time.sleep(0.02)
    return True


def lock_holder(lock: Path) -> str | None:
    """What is written in a lock file, if it is held."""
    with lock.open(errors="replace") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read(20).strip()
    return None


def _ask_to_stop(pid: str, lock: Path, number: int) -> bool:
    """A pid may be stale or another namespace's, so it counts only if it has the lock open."""
    import psutil

    try:
        process = psutil.Process(int(pid))
        if not any(lock.samefile(each.path) for each in process.open_files()):
            return False
        process.send_signal(number)
        process.resume()  # After Ctrl-Z it would not hear.
    except (psutil.Error, OSError, ValueError, OverflowError):
        return False
    return True
