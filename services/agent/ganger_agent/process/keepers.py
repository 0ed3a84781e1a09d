"""The agent's side of its keepers: connections to them, and a stock of idle ones."""

import asyncio
import contextlib
import os
import resource
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import psutil

import ganger_agent.keeper
from ganger_agent.keeper.system.linux import socket_address
from ganger_agent.keeper.wire import NAME_BYTES, Inbox, Message, encode

IDLE_SECONDS = 5.0
"""How long a keeper waits for another task. Using one again costs far less than a fork."""
RESERVE, RESERVE_SECONDS = 8, 120.0
"""How many keepers wait longer, and how long, so that the next gang starts fast too."""
_MANY_FILES = 65536
_MOST_LOG_BYTES = 2**20
_REQUEST_SECONDS = 5.0
"""How long the agent may stand still for a fork server that has fallen far behind."""

Handler = Callable[[Message | None], None]
"""Hears a keeper's messages, and None once the connection has broken."""


class Connection:
    """The agent's socket to one keeper, which carries messages and file descriptors."""

    def __init__(self, name: str, connection: socket.socket) -> None:
        self.name = name
        self.handler: Handler = lambda message: None
        self._socket = connection
        self._inbox = Inbox(connection)
        self._unsent = bytearray()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(connection.fileno(), self._receive)

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    def take_descriptors(self) -> list[int]:
        """The file descriptors that have come with messages."""
        taken, self._inbox.descriptors = self._inbox.descriptors, []
        return taken

    def send(self, message: Message, descriptors: list[int] | None = None) -> None:
        """Never blocks. Descriptors can go only with a connection's first message."""
        data = encode(message)
        if descriptors:
            data = data[socket.send_fds(self._socket, [data[:1]], descriptors) :]
        waiting = bool(self._unsent)
        self._unsent += data
        if not waiting and not self.closed and not self._flush():
            self._loop.add_writer(self._socket.fileno(), self._drain)

    def close(self) -> None:
        if not self.closed:
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()

    def _flush(self) -> bool:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The reading side learns of it.
        return not self._unsent

    def _drain(self) -> None:
        if self._flush():
            self._loop.remove_writer(self._socket.fileno())

    def _receive(self) -> None:
        messages = self._inbox.receive()
        if messages is None:
            self.close()
            self.handler(None)
        for message in messages or ():
            if not self.closed:
                self.handler(message)


class Keepers:
    """Hands out keepers: idle ones if there are any, or else new ones from the fork server."""

    def __init__(self, directory: Path, place_server: Callable[[int], None]) -> None:
        self._directory = directory
        self._place_server = place_server
        directory.mkdir(mode=0o700, exist_ok=True)
        for path in directory.iterdir():
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < psutil.boot_time() - 60:
                    path.unlink()
        self._idle: dict[Connection, asyncio.TimerHandle] = {}
        self._open_files = _allow_many_files()
        self._log = directory.with_suffix(".log")
        self.inherited = [path.name for path in directory.iterdir()]
        """The names of those that earlier agents made."""
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def take(self) -> Connection:
        """A keeper with no task. It need not exist yet: its socket holds what is sent."""
        while self._idle:
            connection, timer = self._idle.popitem()
            timer.cancel()
            if not connection.closed:
                return connection
        return self.make()

    def make(self) -> Connection:
        """A new one. Raises OSError."""
        name = secrets.token_hex(NAME_BYTES // 2)
        with socket.socket(socket.AF_UNIX) as listener:
            with socket_address(str(self._directory), name) as address:
                listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(self.remove_socket, name)
                connection = self.connect(name)
                on_failure.callback(connection.close)
                self._request_fork(name, listener)
                on_failure.pop_all()
        return connection

    def put_back(self, connection: Connection) -> None:
        def dismiss() -> None:
            del self._idle[connection]
            connection.close()

        connection.handler = lambda message: None
        wait = RESERVE_SECONDS if len(self._idle) < RESERVE else IDLE_SECONDS
        self._idle[connection] = asyncio.get_running_loop().call_later(wait, dismiss)

    def connect(self, name: str) -> Connection:
        """Raises ConnectionRefusedError or FileNotFoundError if that keeper is gone."""
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            with socket_address(str(self._directory), name) as address:
                connection.connect(address)
        except OSError:
            connection.close()
            raise
        return Connection(name, connection)

    def remove_socket(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self._directory / name).unlink()

    def log_size(self) -> int:
        """Of the keepers' own errors."""
        with contextlib.suppress(OSError):
            if self._log.stat().st_size > _MOST_LOG_BYTES:
                os.truncate(self._log, 0)
            return self._log.stat().st_size
        return 0

    def last_words(self, offset: int) -> str:
        """The last line of those errors, if it is past an offset."""
        with contextlib.suppress(OSError), self._log.open("rb") as file:
            file.seek(offset)
            return file.read(_MOST_LOG_BYTES).decode(errors="replace").strip().rpartition("\n")[2]
        return ""

    def replace_server(self, *, kill: bool) -> None:
        """The next keeper comes from a new one. Keepers and their tasks outlive even a kill."""
        if self._server is not None:
            (server, channel), self._server = self._server, None
            channel.close()
            if kill:
                server.kill()
            server.poll()

    async def close(self, *, wait: bool) -> None:
        """Dismiss the idle keepers. The server ends after the last of the others."""
        for connection, timer in self._idle.items():
            timer.cancel()
            connection.close()
        self._idle.clear()
        if self._server is not None:
            server = self._server[0]
            self.replace_server(kill=False)
            if wait:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    await asyncio.to_thread(server.wait, 2)

    def _request_fork(self, name: str, listener: socket.socket) -> None:
        if self._server is not None:
            try:
                socket.send_fds(self._server[1], [name.encode()], [listener.fileno()])
                return
            except (ConnectionError, TimeoutError) as error:
                self.replace_server(kill=isinstance(error, TimeoutError))
        self._server = self._start_server()
        socket.send_fds(self._server[1], [name.encode()], [listener.fileno()])

    def _start_server(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        script = Path(ganger_agent.keeper.__file__).with_name("__main__.py")
        arguments = [sys.executable, "-I", "-S", "-X", "utf8", str(script)]
        ours, theirs = socket.socketpair()
        ours.settimeout(_REQUEST_SECONDS)
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            # A file, since whoever reads the agent's own output must see it end with the agent.
            with theirs, self._log.open("ab") as errors:
                os.fchmod(errors.fileno(), 0o600)
                server = subprocess.Popen(
                    [*arguments, str(theirs.fileno()), str(self._open_files)],
                    stdin=subprocess.DEVNULL,
                    stdout=errors,
                    stderr=errors,
                    cwd=self._directory,
                    env={key: os.environ[key] for key in ["LD_LIBRARY_PATH"] if key in os.environ},
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            self._place_server(server.pid)
            on_failure.pop_all()
        return server, ours


def _allow_many_files() -> int:
    """Each task costs the agent a descriptor. Returns the limit before, which tasks get."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MANY_FILES if hard == resource.RLIM_INFINITY else min(hard, _MANY_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return soft
