"""One task's links in one attempt's tree."""

import functools
import threading

from ganger.imru.messages import Begin
from ganger.imru.network.connections import Listener
from ganger.imru.network.links import Link, LinkBroken
from ganger.imru.tree import children_of


class TreeLinks:
    """The links' names have the attempt in them, so a task of an earlier one is refused."""

    def __init__(self, listener: Listener, rank: int, begin: Begin) -> None:
        self.begin = begin
        self._listener = listener
        self._rank = rank
        self._expected: list[str] = []
        self._links: dict[int, Link] = {}
        """By the rank at their lower end."""
        self._changed = threading.Condition()
        self._cut = threading.Event()

    def connect(self, mappers: int) -> tuple[Link | None, list[Link]]:
        """The links to the parent and to the children."""
        children = children_of(self._rank, mappers)
        for child in children:
            self._expected.append(self._name(child))
            self._listener.expect(self._expected[-1], functools.partial(self._add, child))
        if (parent := self.begin.parent) is not None:
            credentials, name = self._listener.credentials, self._name(self._rank)
            self._add(self._rank, self.begin.dialler.dial(parent, credentials, name, self._cut))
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
        for name in self._expected:
            self._listener.forget(name)
        for link in self._links.values():
            link.close()

    def _name(self, rank: int) -> str:
        return f"tree {self.begin.attempt} {rank}"

    def _add(self, rank: int, link: Link) -> None:
        with self._changed:
            if self._cut.is_set() or rank in self._links:
                link.close()
            else:
                self._links[rank] = link
                self._changed.notify_all()
