"""Opens links. Each begins with mutual TLS, so nothing from a stranger is ever decoded.

Inside TLS the dialler says whether to go on encrypting and which link it wants, and the listener
accepts one that it expects. A cluster without TLS is all on loopback. There both ends then leave
TLS, which would more than triple the CPU time that each byte costs.
"""

import logging
import math
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ganger.imru.network.links import Link, LinkBroken
from ganger.imru.network.tls import Credentials
from ganger.imru.settings import Connection

HANDSHAKE_SECONDS = 10.0
MAX_UNPROVEN = 128
"""Connections that have yet to finish their handshake. One more drops the oldest."""

_ACCEPTED = b"+"
_MAX_REQUEST_BYTES = 256
_WARN_AFTER_SECONDS = 20.0
_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}
_log = logging.getLogger("ganger.imru")


@dataclass(frozen=True)
class Dialler:
    connection: Connection
    encrypt: bool

    def dial(
        self, address: tuple[str, int], credentials: Credentials, name: str, stop: threading.Event
    ) -> Link:
        """Try until a task of the job accepts the named link, the tries run out, or `stop`."""
        delays = self.connection.delays()
        warn_time = time.monotonic() + _WARN_AFTER_SECONDS
        while True:
            try:
                return self._try(address, credentials, name)
            except OSError as error:
                trouble = f"cannot reach {address[0]}:{address[1]}: {error}"
                if (delay := next(delays, None)) is None or stop.wait(delay):
                    raise LinkBroken(trouble) from error
            if time.monotonic() > warn_time:
                _log.warning("%s; still trying", trouble)
                warn_time = math.inf

    def _try(self, address: tuple[str, int], credentials: Credentials, name: str) -> Link:
        with socket.create_connection(address, HANDSHAKE_SECONDS) as plain:
            _tune(plain)
            connection = credentials.client.wrap_socket(plain, do_handshake_on_connect=False)
        try:
            _prove(connection)
            connection.sendall(bytes([self.encrypt]) + name.encode())
            if connection.recv(1) != _ACCEPTED:
                raise ConnectionError("the link was refused")
            return _link(connection, encrypt=self.encrypt)
        except BaseException:
            connection.close()
            raise


class Listener:
    """A task's port. Each comer has a thread until it is proven, so none holds up another."""

    def __init__(self, host: str, port: int, credentials: Credentials) -> None:
        everywhere = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if everywhere or ":" in host else socket.AF_INET
        self._socket = socket.create_server(
            (host, port), family=family, backlog=1024, dualstack_ipv6=everywhere
        )
        self.port: int = self._socket.getsockname()[1]
        self.credentials = credentials
        self._expected: dict[str, Callable[[Link], None]] = {}
        self._unproven: list[ssl.SSLSocket] = []
        self._unproven_lock = threading.Lock()
        self._open = True
        self._thread = threading.Thread(target=self._serve, name="imru-listener", daemon=True)
        self._thread.start()

    def expect(self, name: str, welcome: Callable[[Link], None]) -> None:
        """Hand `welcome` each link of this name, until it is forgotten."""
        self._expected[name] = welcome

    def forget(self, name: str) -> None:
        self._expected.pop(name, None)

    def close(self) -> None:
        self._open = False
        with suppress(OSError):
            socket.create_connection(self._socket.getsockname()[:2]).close()
        self._thread.join()

    def _serve(self) -> None:
        with self._socket:
            while self._open:
                with suppress(OSError):
                    self._accept()
                self._drop_unproven(keep=MAX_UNPROVEN)
        self._drop_unproven(keep=0)

    def _accept(self) -> None:
        with self._socket.accept()[0] as plain:
            _tune(plain)
            plain.settimeout(HANDSHAKE_SECONDS)
            connection = self.credentials.server.wrap_socket(
                plain, server_side=True, do_handshake_on_connect=False
            )
        with self._unproven_lock:
            self._unproven.append(connection)
        threading.Thread(target=self._admit, args=[connection], daemon=True).start()

    def _drop_unproven(self, keep: int) -> None:
        with self._unproven_lock:
            while len(self._unproven) > keep:
                # An SSLSocket's own method would drop TLS under the thread that uses it.
                with suppress(OSError):
                    socket.socket.shutdown(self._unproven.pop(0), socket.SHUT_RDWR)

    def _admit(self, connection: ssl.SSLSocket) -> None:
        try:
            try:
                connection.do_handshake()
            finally:
                with self._unproven_lock, suppress(ValueError):
                    self._unproven.remove(connection)
            request = connection.recv(_MAX_REQUEST_BYTES)
            if (name := request[1:].decode(errors="replace")) not in self._expected:
                raise ConnectionError("no such link is expected")
            connection.sendall(_ACCEPTED)
            link = _link(connection, encrypt=bool(request[0]))
        except OSError:
            connection.close()
        else:
            self._expected.get(name, Link.close)(link)


def _prove(connection: ssl.SSLSocket) -> None:
    try:
        connection.do_handshake()
    except ssl.SSLError as error:
        message = f"what listens there is not a task of this job and version of Ganger: {error}"
        raise ConnectionError(message) from error


def _link(connection: ssl.SSLSocket, *, encrypt: bool) -> Link:
    return Link(connection if encrypt else socket.socket(fileno=connection.unwrap().detach()))


def _tune(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
