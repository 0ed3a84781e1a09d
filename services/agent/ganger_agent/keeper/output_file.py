"""The file that `--output` names. A child of the keeper writes it, under the task's account.

So the user's rights and quota hold, and a file server that hangs cannot keep the keeper from
stopping or freezing its task.
"""

# ruff: noqa: PTH103, PTH112, PTH120
import contextlib
import fcntl
import os
import select
import signal
import socket
import stat
import time
from typing import NoReturn

from ganger_agent.keeper.spawn import StartError, node_fault
from ganger_agent.keeper.wire import Message

OPEN_SECONDS, STALL_SECONDS, CLOSE_SECONDS = 20.0, 2.0, 5.0
_CHUNK_BYTES = 2**18
_BUFFER_BYTES = 2**22
_READY = b"\0"


class OutputFile:
    """The keeper's end. The child says that it is ready, and later only what has gone wrong."""

    def __init__(self, output: Message, account: Message | None) -> None:
        """Raises StartError if the file cannot be opened."""
        self._path: str = output["path"]
        self._stalled = False
        with node_fault("the node cannot start a process"):
            self._link, theirs = socket.socketpair()
            self._link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            with theirs:
                if os.fork() == 0:
                    _serve(theirs.fileno(), output, account)
        self._link.settimeout(OPEN_SECONDS)
        try:
            said = self._link.recv(4096)
        except OSError:
            said = b""
        if said != _READY:
            self._link.close()
            cause = said.decode(errors="replace") or "its disk does not answer"
            raise StartError(f"cannot write the output to {self._path!r}: {cause}")
        self._link.setblocking(False)

    def write(self, data: bytes) -> str:
        """Returns a remark for the log, if the file has begun to miss output."""
        rest, was_stalled = memoryview(data), self._stalled
        deadline = time.monotonic() + (0 if was_stalled else STALL_SECONDS)
        while rest:
            try:
                rest = rest[self._link.send(rest) :]
            except BlockingIOError:
                if not self._await(select.POLLOUT, deadline):
                    break
            except OSError:
                break
        self._stalled = bool(rest)
        if self._stalled and not was_stalled:
            return self._remark(b"it is not being written fast enough")
        with contextlib.suppress(OSError):
            return self._remark(self._link.recv(4096))
        return ""

    def close(self, *, wait: bool) -> str:
        """Wait until all is written, so that a task's end means a whole file. As `write`."""
        said, deadline = b"", time.monotonic() + (CLOSE_SECONDS if wait else 0)
        with self._link, contextlib.suppress(OSError):
            self._link.shutdown(socket.SHUT_WR)
            while self._await(select.POLLIN, deadline):
                if not (more := self._link.recv(4096)):
                    return self._remark(said)
                said = more
        return self._remark(b"its writer did not finish")

    def _await(self, event: int, deadline: float) -> bool:
        poll = select.poll()
        poll.register(self._link, event)
        return bool(poll.poll(max(deadline - time.monotonic(), 0) * 1000))

    def _remark(self, said: bytes) -> str:
        cause = said.decode(errors="replace").strip().rpartition("\n")[2]
        return cause and f"{self._path} misses some output: {cause}"


def _serve(link: int, output: Message, account: Message | None) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        os.setsid()
        os.closerange(3, link)
        os.closerange(link + 1, os.sysconf("SC_OPEN_MAX"))
        try:
            if account is not None:
                os.setgroups(account["groups"])
                os.setgid(account["gid"])
                os.setuid(account["uid"])
            file = _open(output["path"], output["start"])
        except (OSError, ValueError) as error:
            os.write(link, str(getattr(error, "strerror", error)).encode())
        else:
            os.write(link, _READY)
            _copy(link, file)
    finally:
        os._exit(0)


def _open(path: str, start: str) -> int:
    if start and not os.path.isdir(start):
        raise ValueError(f"there is no working directory {start!r}")
    with contextlib.suppress(FileExistsError):  # A file is in the way, as opening will say.
        os.makedirs(os.path.dirname(path), exist_ok=True)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
    file = os.open(path, flags, 0o666)
    if stat.S_ISFIFO(os.fstat(file).st_mode):
        raise ValueError("it is a pipe")
    return file


def _copy(link: int, file: int) -> None:
    failing = False
    while data := os.read(link, _CHUNK_BYTES):
        # Over NFS, only a lock keeps two hosts from appending at the same place.
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            while data:
                data = data[os.write(file, data) :]
            failing = False
        except OSError as error:
            if not failing:
                os.write(link, f"{error.strerror}\n".encode())
            failing = True
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)
    os.close(file)
