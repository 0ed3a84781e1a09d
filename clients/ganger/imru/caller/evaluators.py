"""The caller's hold on one task's process."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol

from ganger.imru import messages
from ganger.imru.errors import JobFailed
from ganger.imru.messages import Attachments, Message
from ganger.imru.network.connections import Dialler
from ganger.imru.network.links import Link, LinkBroken
from ganger.imru.network.tls import Credentials
from ganger.imru.pickling import Buffer
from ganger.imru.tree import task_name

Packer = Callable[[], Sequence[Sequence[Buffer] | None]]


@dataclass(frozen=True)
class Process:
    """One run of one task."""

    rank: int
    number: int
    address: tuple[str, int]


class Observer(Protocol):
    """Called on an evaluator's own threads."""

    def heard(self, evaluator: "Evaluator", report: Message, attachments: Attachments) -> None: ...

    def gone(self, evaluator: "Evaluator") -> None:
        """Nothing more will be heard of it."""

    def fail(self, error: BaseException) -> None: ...


class Evaluator:
    """Has a thread for each direction, so that a slow task holds up no other."""

    def __init__(
        self, process: Process, credentials: Credentials, dialler: Dialler, observer: Observer
    ) -> None:
        self.process = process
        self.idle = False
        self.restored = False
        """The task was told to go back to the last checkpoint, and has done no round since."""
        self._credentials = credentials
        self._dialler = dialler
        self._observer = observer
        self._orders: SimpleQueue[tuple[Message, Packer] | None] = SimpleQueue()
        self._links: list[Link] = []
        self._dismissed = threading.Event()
        threading.Thread(target=self._listen, name="imru-reports", daemon=True).start()

    def order(self, message: Message, attachments: Packer = tuple) -> None:
        self._orders.put((message, attachments))

    def dismiss(self) -> None:
        """Stop dialling and hang up. Reports that have reached this machine are still heard."""
        self._dismissed.set()
        for link in self._links:
            link.cut()

    def _listen(self) -> None:
        try:
            with ExitStack() as links, suppress(LinkBroken):
                name = messages.orders_link(self.process.rank, self.process.number)
                orders = links.enter_context(closing(self._dial(name)))
                hello, _ = messages.receive(orders)
                assert isinstance(hello, messages.Hello)
                self._check_versions(hello)
                reports = self._dial(hello.reports_link)
                links.pop_all()
                links.callback(reports.close)
                threading.Thread(target=self._speak, args=[orders], daemon=True).start()
                self._observer.heard(self, hello, [])
                while True:
                    self._observer.heard(self, *messages.receive(reports))
        except Exception as error:
            self._observer.fail(error)
        self.dismiss()
        self._orders.put(None)
        self._observer.gone(self)

    def _speak(self, orders: Link) -> None:
        with closing(orders):
            try:
                while order := self._orders.get():
                    messages.send(orders, order[0], *order[1]())
            except LinkBroken:
                self.dismiss()
            except Exception as error:
                self._observer.fail(error)

    def _dial(self, name: str) -> Link:
        try:
            link = self._dialler.dial(
                self.process.address, self._credentials, name, self._dismissed
            )
        except LinkBroken as broken:
            if self._dismissed.is_set():
                raise
            raise JobFailed(f"{task_name(self.process.rank)} runs, but: {broken}") from None
        self._links.append(link)
        if self._dismissed.is_set():
            link.cut()
        return link

    def _check_versions(self, hello: messages.Hello) -> None:
        if hello.protocol != messages.PROTOCOL:
            name = task_name(self.process.rank)
            raise JobFailed(f"{name} runs another version of Ganger: install the caller's there")
        if (theirs := hello.python) != (ours := sys.implementation.cache_tag):
            raise JobFailed(
                f"{task_name(self.process.rank)} runs {theirs} and the caller {ours}, and code "
                "cannot travel between versions: name another with Cluster(python=...)"
            )
