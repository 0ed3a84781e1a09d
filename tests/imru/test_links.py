"""The handshake and the frames, between threads on loopback."""

import os
import pickle
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue

import numpy as np
import pytest

from ganger import imru
from ganger.imru.buffers import PIECE_BYTES
from ganger.imru.messages import Begin
from ganger.imru.network import connections
from ganger.imru.network.connections import MAX_UNPROVEN, Dialler, Listener
from ganger.imru.network.links import LinkBroken
from ganger.imru.network.tls import Credentials, new_key
from ganger.imru.tree_links import TreeLinks

KEY = new_key()
OURS, ANOTHER_JOBS = Credentials.of(KEY), Credentials.of(new_key())


class Port:
    def __init__(self, stack):
        self.stack = stack
        self.listener = stack.enter_context(closing(Listener("127.0.0.1", 0, OURS)))
        self.address = ("127.0.0.1", self.listener.port)
        self.welcomed = SimpleQueue()
        self.listener.expect("link", self.welcomed.put)

    def dial(self, name="link", encrypt=False, address=None, credentials=OURS):
        dialler = Dialler(imru.Connection(retries=1, interval=0.01), encrypt)
        link = dialler.dial(address or self.address, credentials, name, threading.Event())
        return self.stack.enter_context(closing(link))

    def pair(self, **options):
        near = self.dial(**options)
        return near, self.stack.enter_context(closing(self.welcomed.get(timeout=30)))

    def connect(self):
        return self.stack.enter_context(socket.create_connection(self.address, timeout=30))

    def tap(self, change=lambda data: data):
        """The address of a relay for one connection, and all that the dialler sends through it."""
        server = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        sent = bytearray()

        def copy(source, sink, note):
            with suppress(OSError):
                while data := source.recv(2**16):
                    sink.sendall(note(data))
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        def relay():
            with server, server.accept()[0] as near, socket.create_connection(self.address) as far:
                server.close()
                threading.Thread(target=copy, args=(far, near, bytes), daemon=True).start()
                copy(near, far, lambda data: sent.extend(data) or change(data))

        address = server.getsockname()
        threading.Thread(target=relay, daemon=True).start()
        return address, sent


@pytest.fixture
def port():
    with ExitStack() as stack:
        yield Port(stack)


def until_closed(connection):
    heard = b""
    with suppress(ConnectionResetError):
        while data := connection.recv(4096):
            heard += data
    return heard


@pytest.mark.parametrize("encrypt", [False, True])
def test_a_frame_arrives_whole_and_is_relayed(port, encrypt):
    (root, middle), (onward, leaf) = port.pair(encrypt=encrypt), port.pair(encrypt=encrypt)
    parts = [b"head", b"", os.urandom(3 * PIECE_BYTES + 5), b"tail"]
    with ThreadPoolExecutor() as pool:
        pool.submit(root.send, 7, parts)
        relayed = pool.submit(middle.receive, [onward])
        assert leaf.receive() == relayed.result() == (7, parts)


def test_a_relay_passes_on_the_first_piece_before_the_last_has_come(port):
    (root, middle), (onward, leaf) = port.pair(), port.pair()
    head = b"\0\1\0\0\0" + (2 * PIECE_BYTES).to_bytes(8, "little")
    with ThreadPoolExecutor() as pool:
        relayed = pool.submit(middle.receive, [onward])
        pool.submit(root._socket.sendall, head + bytes(PIECE_BYTES))
        assert leaf._read(len(head) + PIECE_BYTES) == head + bytes(PIECE_BYTES)
        middle.cut()
        assert isinstance(relayed.exception(), LinkBroken)


def test_a_received_piece_is_not_reused_while_anything_holds_it(port):
    near, far = port.pair()
    codec, kept = imru.PickleCodec(), []
    with ThreadPoolExecutor(1) as pool:
        for number in range(20):
            pool.submit(near.send, 0, codec.encode(np.full(PIECE_BYTES // 8, number)))
            piece = codec.decode(far.receive()[1])
            kept += [piece[-2:][1:]] * (number % 2)
    assert np.concatenate(kept).tolist() == list(range(1, 20, 2))


def test_an_unexpected_or_forgotten_name_opens_nothing(port):
    with pytest.raises(LinkBroken, match="refused"):
        port.dial("another")
    port.listener.forget("link")
    with pytest.raises(LinkBroken, match="refused"):
        port.dial()
    assert port.welcomed.empty()


def test_a_peer_from_an_earlier_attempt_is_refused(port):
    def links(rank, attempt):
        dialler = Dialler(imru.Connection(retries=20, interval=0.01), encrypt=False)
        begin = Begin(attempt, port.address if rank else None, dialler)
        return port.stack.enter_context(closing(TreeLinks(port.listener, rank, begin)))

    with ThreadPoolExecutor() as pool, closing(links(0, attempt=1)) as root:
        tree = pool.submit(root.connect, 1)
        with pytest.raises(LinkBroken, match="refused"):
            links(1, attempt=0).connect(1)
        assert not tree.done()
        parent, _ = links(1, attempt=1).connect(1)
        parent.send(0, [b"current"])
        assert tree.result()[1][0].receive() == (0, [b"current"])


def test_a_listener_must_have_the_jobs_key(port):
    with pytest.raises(LinkBroken, match="not a task of this job"):
        port.dial(credentials=ANOTHER_JOBS)


@pytest.mark.parametrize("has_a_key", [False, True])
def test_a_dialler_must_have_the_jobs_key(port, has_a_key):
    trusting = Credentials.of(new_key())
    if not has_a_key:
        trusting.client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.client.check_hostname = False
    trusting.client.verify_mode = ssl.CERT_NONE
    with pytest.raises(LinkBroken):
        port.dial(credentials=trusting)
    assert port.welcomed.empty()


def test_a_stranger_is_told_nothing_and_its_bytes_are_not_decoded(port, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "decoded"),)

    stranger = port.connect()
    stranger.sendall(pickle.dumps(Trap()) * 10)
    assert len(until_closed(stranger)) <= 7  # At most an alert.
    assert port.welcomed.empty() and not (tmp_path / "decoded").exists()


def test_a_recorded_handshake_is_of_no_use(port):
    address, sent = port.tap()
    port.pair(address=address)
    again = port.connect()
    again.sendall(sent)
    until_closed(again)
    assert port.welcomed.empty()


def test_silent_strangers_hold_up_nobody_and_are_dropped(port, monkeypatch):
    monkeypatch.setattr(connections, "HANDSHAKE_SECONDS", 600)
    silent = [port.connect() for _ in range(MAX_UNPROVEN + 1)]
    near, far = port.pair()
    near.send(1, [b"through"])
    assert far.receive() == (1, [b"through"])
    assert until_closed(silent[0]) == b""


def test_a_handshake_has_a_deadline(port, monkeypatch):
    monkeypatch.setattr(connections, "HANDSHAKE_SECONDS", 0.01)
    slow = port.connect()
    slow.sendall(b"x")
    assert until_closed(slow) == b""


@pytest.mark.parametrize("encrypt", [False, True])
def test_encryption_hides_the_frames_and_the_key_never_travels(port, encrypt):
    address, sent = port.tap()
    near, far = port.pair(address=address, encrypt=encrypt)
    near.send(0, [b"the weights"])
    assert far.receive() == (0, [b"the weights"])
    assert (b"the weights" in sent, KEY.splitlines()[-2] in sent) == (not encrypt, False)


def test_an_encrypted_frame_cannot_be_changed_on_the_way(port):
    tamper = threading.Event()
    address, _ = port.tap(lambda data: data[:-1] + bytes([data[-1] ^ tamper.is_set()]))
    near, far = port.pair(address=address, encrypt=True)
    tamper.set()
    near.send(0, [b"the weights"])
    with pytest.raises(LinkBroken):
        far.receive()
