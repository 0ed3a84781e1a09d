"""Starting one program, in a session of its own."""

import contextlib
import errno
import fcntl
import json
import os
import signal
import termios
import warnings  # noqa: F401  os.execvpe imports it, by then as a user who may not be able to.
from collections.abc import Iterator, Sequence
from typing import NoReturn

from ganger_agent.keeper import mounting
from ganger_agent.keeper.linux import LINUX
from ganger_agent.keeper.wire import Message

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_ALL_SIGNALS = [int(number) for number in signal.valid_signals()]
"""libc resets each in the child. If it is told to, it need not ask first."""
_NODE_ERRORS = {errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE}


class StartError(Exception):
    def __init__(self, message: str, outcome: str = "START_FAILED") -> None:
        super().__init__(message)
        self.outcome = outcome


def spawn(
    program: Message,
    streams: Sequence[int],
    account: Message | None,
    cgroup_doors: Sequence[str] = (),
    *,
    terminal: bool = False,
) -> int:
    """Start a program, which has a "command", an "env" and a "directory"; return its pid.

    It may have "namespaces" to enter, and be "confined" there to the privileges that it has.
    """
    if LINUX and account is None and not (cgroup_doors or terminal or "namespaces" in program):
        return _spawn_plainly(program, streams)
    with node_fault("the node cannot start a process"):
        failures, report = os.pipe()
        with os.fdopen(failures, "rb") as reasons:
            try:
                if (pid := os.fork()) == 0:
                    _become(program, streams, account, cgroup_doors, terminal, report)
            finally:
                os.close(report)
            reason = reasons.read()
    if reason:
        os.waitpid(pid, 0)
        raise StartError(*json.loads(reason))
    return pid


def _spawn_plainly(program: Message, streams: Sequence[int]) -> int:
    """With nothing to do between fork and exec, the keeper's memory need not be copied."""
    try:
        _enter(program)
        os.putenv("PATH", program["env"]["PATH"])
        return os.posix_spawnp(
            program["command"][0],
            program["command"],
            program["env"],
            file_actions=[(os.POSIX_SPAWN_DUP2, old, new) for new, old in enumerate(streams)],
            setsid=True,
            setsigdef=_ALL_SIGNALS,
        )
    except (OSError, ValueError) as error:
        raise _cannot_run(program, error) from None
    finally:
        os.chdir("/")


def _become(
    program: Message,
    streams: Sequence[int],
    account: Message | None,
    cgroup_doors: Sequence[str],
    terminal: bool,
    report: int,
) -> NoReturn:
    try:
        with node_fault("the node cannot set a process up"):
            signal.set_wakeup_fd(-1)
            for number in (*_IGNORED_BY_PYTHON, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            os.setsid()
            for door in cgroup_doors:
                os.write(os.open(door, os.O_WRONLY), b"0")
            for new, old in enumerate(streams):
                os.dup2(old, new)
            if terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            for namespace in program.get("namespaces", ()):
                mounting.enter(namespace)
            if program.get("confined"):
                mounting.forbid_new_privileges()
            if account is not None:
                os.setgroups(account["groups"])
                os.setgid(account["gid"])
                os.setuid(account["uid"])
        _enter(program)
        try:
            os.execvpe(program["command"][0], program["command"], program["env"])
        except (OSError, ValueError) as error:
            raise _cannot_run(program, error) from None
    except StartError as error:
        os.write(report, json.dumps([str(error), error.outcome]).encode())
    finally:
        os._exit(127)


def _enter(program: Message) -> None:
    if directory := program["directory"]:
        try:
            return os.chdir(directory)
        except (OSError, ValueError) as error:
            raise failure(f"cannot enter the working directory {directory!r}", error) from None
    try:
        os.chdir(program["env"]["HOME"])
    except (OSError, ValueError):
        os.chdir("/")


def _cannot_run(program: Message, error: OSError | ValueError) -> StartError:
    name = program["command"][0]
    where = "" if "/" in name else " from the task's PATH"
    return failure(f"cannot run {name!r}{where}", error)


def failure(what: str, error: OSError | ValueError) -> StartError:
    if not isinstance(error, OSError):
        return StartError(f"{what}: {error}")
    outcome = "NODE_FAULT" if error.errno in _NODE_ERRORS else "START_FAILED"
    return StartError(f"{what}: {error.strerror}", outcome)


@contextlib.contextmanager
def node_fault(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StartError(f"{what}: {error.strerror}", "NODE_FAULT") from None
