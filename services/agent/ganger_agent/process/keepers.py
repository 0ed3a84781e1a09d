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
from ganger_agent.keeper.linux import socket_address
from ganger_agent.keeper.wire import NAME_BYTES, Inbox, Message, encode

IDLE_SECONDS = 5.0
"""How long a keeper waits for another task. Using one again costs far less than a fork."""
RESERVE, RESERVE_SECONDS = 8, 120.0
"""This many wait longer, so that the next gang starts as fast as the last."""
_MANY_FILES = 65536

Handler = Callable[[Message | None], None]
"""Hears a keeper's messages, and None once the connection has broken."""


class Connection:
    def __init__(self, name: str, connection: socket.socket) -> None:
        self.name = name
        self.handler: Handler = lambda message: None
        self._socket = connection
        self._inbox = Inbox(connection)
        self._unsent = b""
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(connection.fileno(), self._receive)

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    def take_descriptors(self) -> list[int]:
        """Those that have come with messages."""
        taken, self._inbox.descriptors = self._inbox.descriptors, []
        return taken

    def send(self, message: Message, descriptors: list[int] | None = None) -> None:
        """Never blocks. Descriptors can go only with a connection's first message."""
        data = encode(message)
        if descriptors:
            data = data[socket.send_fds(self._socket, [data[:1]], descriptors) :]
        waiting, self._unsent = bool(self._unsent), self._unsent + data
        if not waiting and not self.closed and not self._flush():
            self._loop.add_writer(self._socket.fileno(), self._drain)

    def close(self) -> None:
        if not self.closed:
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()

    def _flush(self) -> bool:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = b""  # The reading side learns of it.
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
        self._server, self._channel = self._start_server()

    def take(self) -> Connection:
        """A keeper with no task. It need not exist yet: its socket holds what is sent."""
        while self._idle:
            connection, timer = self._idle.popitem()
            timer.cancel()
            if not connection.closed:
                return connection
        name = secrets.token_hex(NAME_BYTES // 2)
        with socket.socket(socket.AF_UNIX) as listener:
            with socket_address(str(self._directory), name) as address:
                listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            connection = self.connect(name)
            try:
                self._request_fork(name, listener)
            except OSError:
                connection.close()
                raise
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

    def bury(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self._directory / name).unlink()

    async def close(self, *, wait: bool) -> None:
        """Dismiss the idle keepers. The server ends after the last of the others."""
        for connection, timer in self._idle.items():
            timer.cancel()
            connection.close()
        self._idle.clear()
        self._channel.close()
        if wait:
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._server.wait, 2)

    def _request_fork(self, name: str, listener: socket.socket) -> None:
        try:
            socket.send_fds(self._channel, [name.encode()], [listener.fileno()])
        except ConnectionError:
            self._server.poll()
            dead, (self._server, self._channel) = self._channel, self._start_server()
            dead.close()
            socket.send_fds(self._channel, [name.encode()], [listener.fileno()])

    def _start_server(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        script = Path(ganger_agent.keeper.__file__).with_name("__main__.py")
        arguments = [sys.executable, "-I", "-S", "-X", "utf8", str(script)]
        ours, theirs = socket.socketpair()
        # A file, since whoever reads the agent's own output must see it end with the agent.
        with theirs, self._directory.with_suffix(".log").open("ab") as errors:
            server = subprocess.Popen(
                [*arguments, str(theirs.fileno()), str(self._open_files)],
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                cwd=self._directory,
                env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            self._place_server(server.pid)
        except OSError:
            ours.close()
            raise
        return server, ours


def _allow_many_files() -> int:
    """Each task costs the agent a descriptor. Returns the limit before, which tasks get."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MANY_FILES if hard == resource.RLIM_INFINITY else min(hard, _MANY_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return soft
