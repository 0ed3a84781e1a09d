"""How two ends prove to each other that they hold a secret, before anything is decoded.

    listener: GREETING, challenge
    dialler:  challenge, whether to encrypt, HMAC(secret, "dialler" + all of that)
    listener: HMAC(secret, "listener" + all of that)

Every message has a fixed size. If the dialler asked for it, mutual TLS follows.
"""

import hmac
import logging
import math
import secrets
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ganger.imru.network.links import Link, LinkBroken
from ganger.imru.settings import Connection

GREETING = b"ganger-imru-1\n"
HANDSHAKE_SECONDS = 10.0
MAX_UNPROVEN = 128
"""Connections that have yet to answer. One more drops the oldest."""

_WARN_AFTER_SECONDS = 20.0
_SIZE = 32
_ANSWER_SIZE = 2 * _SIZE + 1
_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}
_log = logging.getLogger("ganger.imru")


def derive(secret: bytes, *purpose: object) -> bytes:
    """A secret for one purpose, which tells nothing of the one that it came from."""
    return hmac.digest(secret, repr(purpose).encode(), "sha256")


@dataclass(frozen=True)
class Dialler:
    connection: Connection
    encrypt: bool

    def dial(self, address: tuple[str, int], secret: bytes, stop: threading.Event) -> Link:
        """Try until a listener proves that it has the secret, the tries run out, or `stop`."""
        delays = self.connection.delays()
        warn_time = time.monotonic() + _WARN_AFTER_SECONDS
        while True:
            try:
                return self._try(address, secret)
            except OSError as error:
                trouble = f"cannot reach {address[0]}:{address[1]}: {error}"
                if (delay := next(delays, None)) is None or stop.wait(delay):
                    raise LinkBroken(trouble) from error
            if time.monotonic() > warn_time:
                _log.warning("%s; still trying", trouble)
                warn_time = math.inf

    def _try(self, address: tuple[str, int], secret: bytes) -> Link:
        with socket.create_connection(address, HANDSHAKE_SECONDS) as connection:
            _tune(connection)
            said = _read(connection, len(GREETING) + _SIZE)
            if not said.startswith(GREETING):
                raise ConnectionError("what listens there is not an IMRU task of this version")
            answer = secrets.token_bytes(_SIZE) + bytes([self.encrypt])
            said += answer
            connection.sendall(answer + derive(secret, "dialler", said))
            if not hmac.compare_digest(_read(connection, _SIZE), derive(secret, "listener", said)):
                raise ConnectionError("what listens there lacks the secret")
            return _link(connection, secret, said, server=False)


@dataclass
class _Unproven:
    greeting: bytes
    deadline: float
    answer: bytes = b""


class Listener:
    """A task's port. One thread hears out all comers, and waits for none of them."""

    def __init__(self, host: str, port: int) -> None:
        everywhere = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if everywhere or ":" in host else socket.AF_INET
        self._socket = socket.create_server(
            (host, port), family=family, backlog=1024, dualstack_ipv6=everywhere
        )
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._expected: dict[bytes, Callable[[Link], None]] = {}
        self._unproven: dict[socket.socket, _Unproven] = {}
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._open = True
        self._thread = threading.Thread(target=self._serve, name="imru-listener", daemon=True)
        self._thread.start()

    def expect(self, secret: bytes, welcome: Callable[[Link], None]) -> None:
        """Hand `welcome` each peer that has this secret, until it is forgotten."""
        self._expected[secret] = welcome

    def forget(self, secret: bytes) -> None:
        self._expected.pop(secret, None)

    def close(self) -> None:
        self._open = False
        with suppress(OSError):
            socket.create_connection(self._socket.getsockname()[:2]).close()
        self._thread.join()

    def _serve(self) -> None:
        with self._socket, self._selector:
            while self._open:
                for key, _ in self._selector.select(1 if self._unproven else None):
                    if key.fileobj is self._socket:
                        self._greet()
                    elif isinstance(key.fileobj, socket.socket):
                        self._hear(key.fileobj)
                for connection, peer in list(self._unproven.items()):
                    crowded = len(self._unproven) > MAX_UNPROVEN
                    if self._open and not crowded and peer.deadline > time.monotonic():
                        break
                    self._release(connection).close()

    def _greet(self) -> None:
        try:
            connection, _ = self._socket.accept()
        except OSError:
            return
        greeting = GREETING + secrets.token_bytes(_SIZE)
        self._unproven[connection] = _Unproven(greeting, time.monotonic() + HANDSHAKE_SECONDS)
        self._selector.register(connection, selectors.EVENT_READ)
        with suppress(OSError):
            connection.setblocking(False)
            _tune(connection)
            connection.send(greeting)

    def _hear(self, connection: socket.socket) -> None:
        peer, heard = self._unproven[connection], b""
        with suppress(OSError):
            heard = connection.recv(_ANSWER_SIZE - len(peer.answer))
        peer.answer += heard
        if heard and len(peer.answer) < _ANSWER_SIZE:
            return
        self._release(connection)
        said, proof = peer.greeting + peer.answer[: _SIZE + 1], peer.answer[_SIZE + 1 :]
        for secret in self._expected.copy():
            if hmac.compare_digest(proof, derive(secret, "dialler", said)):
                arguments = connection, secret, said
                threading.Thread(target=self._admit, args=arguments, daemon=True).start()
                return
        connection.close()

    def _admit(self, connection: socket.socket, secret: bytes, said: bytes) -> None:
        with connection, suppress(OSError):
            connection.settimeout(HANDSHAKE_SECONDS)
            connection.sendall(derive(secret, "listener", said))
            link = _link(connection, secret, said, server=True)
            self._expected.get(secret, Link.close)(link)

    def _release(self, connection: socket.socket) -> socket.socket:
        del self._unproven[connection]
        self._selector.unregister(connection)
        return connection


def _link(connection: socket.socket, secret: bytes, said: bytes, *, server: bool) -> Link:
    """Takes the connection over, so that closing the original no longer touches it."""
    if not said[-1]:
        return Link(socket.socket(fileno=connection.detach()))
    from ganger.imru.network import tls

    context = tls.context(derive(secret, "tls", said), server=server)
    return Link(context.wrap_socket(connection, server_side=server))


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    deadline = time.monotonic() + HANDSHAKE_SECONDS
    while len(data) < size:
        more = connection.recv(size - len(data))
        if not more or time.monotonic() > deadline:
            raise ConnectionError("the handshake was refused")
        data += more
    return data


def _tune(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
