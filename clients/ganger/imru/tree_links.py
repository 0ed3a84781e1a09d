"""One task's links in one attempt's tree."""

import functools
import threading

from ganger.imru.messages import Begin
from ganger.imru.network.handshake import Listener, derive
from ganger.imru.network.links import Link, LinkBroken
from ganger.imru.tree import children_of


class TreeLinks:
    """Each attempt has a new secret, so a task of an earlier one is a stranger like any other."""

    def __init__(self, listener: Listener, key: bytes, rank: int, begin: Begin) -> None:
        self.begin = begin
        self._listener = listener
        self._rank = rank
        self._secret = derive(key, "attempt", begin.salt)
        self._expected: list[bytes] = []
        self._links: dict[int, Link] = {}
        """By the rank at their lower end."""
        self._changed = threading.Condition()
        self._cut = threading.Event()

    def connect(self, mappers: int) -> tuple[Link | None, list[Link]]:
        """The links to the parent and to the children."""
        children = children_of(self._rank, mappers)
        for child in children:
            self._expected.append(derive(self._secret, child))
            self._listener.expect(self._expected[-1], functools.partial(self._add, child))
        if self.begin.parent is not None:
            secret = derive(self._secret, self._rank)
            self._add(self._rank, self.begin.dialler.dial(self.begin.parent, secret, self._cut))
        with self._changed:
            self._changed.wait_for(lambda: self._cut.is_set() or self._links.keys() >= {*children})
            if self._cut.is_set():
                raise LinkBroken("the attempt was halted")
            return self._links.get(self._rank), [self._links[child] for child in children]

    def cut(self) -> None:
        """Break off whatever the task waits for. Any thread may call this."""
        with self._changed:
            self._cut.set()
            for link in self._links.values():
                link.cut()
            self._changed.notify_all()

    def close(self) -> None:
        self.cut()
        for secret in self._expected:
            self._listener.forget(secret)
        for link in self._links.values():
            link.close()

    def _add(self, rank: int, link: Link) -> None:
        with self._changed:
            if self._cut.is_set() or rank in self._links:
                link.close()
            else:
                self._links[rank] = link
                self._changed.notify_all()
