"""Frames over a connection whose peer has proved itself. A frame is a tag and some buffers."""

import socket
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress

from ganger.imru.buffers import PIECE_BYTES, SMALL_BYTES, allocate
from ganger.imru.pickling import Buffer

_HEAD = struct.Struct("<BI")


class LinkBroken(Exception):
    """Not an OSError, so that one from the job's own code is never taken for it."""


class Link:
    """One thread at a time may use it, as TLS demands. Any thread may `cut` it."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        self._socket = connection
        self._reader = connection.makefile("rb", SMALL_BYTES)
        self._closing = threading.Lock()

    def send(self, tag: int, parts: Sequence[Buffer]) -> None:
        send_to_all([self], tag, parts)

    def receive(self, relay_to: Sequence["Link"] = ()) -> tuple[int, list[memoryview]]:
        """The next frame. It is passed on to `relay_to` piece by piece, as it arrives."""
        tag, count = _HEAD.unpack(self._read(_HEAD.size))
        sizes = struct.unpack(f"<{count}Q", self._read(8 * count))
        if sum(sizes) <= SMALL_BYTES or not relay_to:
            parts = [self._read(size) for size in sizes]
            if relay_to:
                send_to_all(relay_to, tag, parts)
            return tag, parts
        _write(relay_to, _head(tag, sizes))
        parts = [allocate(size) for size in sizes]
        for part in parts:
            for at in range(0, len(part), PIECE_BYTES):
                _write(relay_to, self._fill(part[at : at + PIECE_BYTES]))
        return tag, parts

    def cut(self) -> None:
        """Make whoever waits on it, at either end, raise LinkBroken."""
        with self._closing, suppress(OSError):
            # An SSLSocket's own method would drop the encryption under the thread that uses it.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        with self._closing:
            self._reader.close()
            self._socket.close()

    def _read(self, size: int) -> memoryview:
        return self._fill(allocate(size))

    def _fill(self, buffer: memoryview) -> memoryview:
        try:
            if self._reader.readinto(buffer) != len(buffer):
                raise ConnectionResetError("the peer closed the connection")
        except OSError as error:
            raise LinkBroken(str(error)) from error
        return buffer


def send_to_all(links: Sequence[Link], tag: int, parts: Sequence[Buffer]) -> None:
    """Give the links a piece each in turn, so that none waits for another to have it all."""
    small: list[Buffer] = [_head(tag, [len(part) for part in parts])]
    for part in parts:
        if len(part) <= SMALL_BYTES:
            small.append(part)
            continue
        _write(links, b"".join(small))
        small.clear()
        for at in range(0, len(part), PIECE_BYTES):
            _write(links, memoryview(part)[at : at + PIECE_BYTES])
    _write(links, b"".join(small))


def _head(tag: int, sizes: Sequence[int]) -> bytes:
    return struct.pack(f"{_HEAD.format}{len(sizes)}Q", tag, len(sizes), *sizes)


def _write(links: Sequence[Link], data: Buffer) -> None:
    try:
        for link in links if data else ():
            link._socket.sendall(data)
    except OSError as error:
        raise LinkBroken(str(error)) from error
