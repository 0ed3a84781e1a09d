"""The fork server: makes a keeper for each listening socket that the agent hands it.

It also stands behind its keepers. If one is killed, its task's processes fall to the server, which
kills them and only then closes that keeper's socket. So an agent that finds the socket dead knows
that the whole tree is gone. The server ends when its agent and all its keepers have.
"""

# ruff: noqa: PTH108
import contextlib
import gc
import math
import os
import resource
import signal
import socket
import sys

from ganger_agent.keeper.keeper import Keeper
from ganger_agent.keeper.system import linux
from ganger_agent.keeper.system.events import Events, uptime
from ganger_agent.keeper.wire import NAME_BYTES

SWEEP_SECONDS = 0.05


class ForkServer:
    """Forks keepers for the agent, and kills the processes of any keeper that dies."""

    def __init__(self, channel: int, open_files: int) -> None:
        self._channel: socket.socket | None = socket.socket(fileno=channel)
        self._open_files = open_files
        self._highest_descriptor = channel
        self._keepers: dict[int, tuple[str, int]] = {}
        """Each one's name and listening socket, by pid."""
        self._departed: list[tuple[str, int]] = []
        self._suspicious = False
        """A keeper ended badly, and may have left processes behind."""
        for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
            # What the agent ignored, under nohup say, must not be ignored by tasks.
            if signal.getsignal(number) is signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        self._events = Events(lambda number: self._reap())
        self._events.watch(channel, self._take_request)

    def run(self) -> None:
        linux.adopt_orphans()
        gc.freeze()
        while self._channel is not None or self._keepers or self._departed:
            self._events.wait(uptime() + SWEEP_SECONDS if self._suspicious else math.inf)
            self._sweep()

    def _take_request(self) -> None:
        assert self._channel is not None
        name, listeners, _, _ = socket.recv_fds(self._channel, NAME_BYTES, 1)
        if not name:
            self._events.unwatch(self._channel.fileno())
            self._channel = None
        for listener in listeners:
            self._highest_descriptor = max(self._highest_descriptor, listener)
            try:
                pid = os.fork()
            except OSError as error:
                with contextlib.suppress(OSError):
                    print(f"cannot fork a keeper: {error.strerror}", file=sys.stderr)
                self._departed.append((name.decode(), listener))
                continue
            if pid == 0:
                self._become_keeper(name.decode(), listener)
            self._keepers[pid] = (name.decode(), listener)

    def _become_keeper(self, name: str, listener: int) -> None:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            os.dup2(listener, 3)
            os.set_inheritable(3, False)
            os.closerange(4, self._highest_descriptor + 1)
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._open_files, hard))
            linux.adopt_orphans()
            Keeper(name, socket.socket(fileno=3)).serve()
            status = 0
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(status)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                if os.WIFSTOPPED(ended[1]):
                    # A stopped keeper could neither end its task nor freeze it.
                    if ended[0] in self._keepers:
                        os.kill(ended[0], signal.SIGCONT)
                elif keeper := self._keepers.pop(ended[0], None):
                    self._departed.append(keeper)
                    self._suspicious |= ended[1] != 0

    def _sweep(self) -> None:
        if self._suspicious:
            strays = [pid for pid in linux.children(os.getpid()) if pid not in self._keepers]
            linux.kill(linux.family(strays))
            self._suspicious = bool(strays)
        while self._departed and not self._suspicious:
            name, listener = self._departed.pop()
            with contextlib.suppress(OSError):
                os.unlink(name)
            os.close(listener)
