"""The asyncio shell round a pure core: commit what it decided, then announce it."""

import asyncio
import gc
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

import structlog
from google.protobuf.message import Message

from ganger.errors import GangerError, Reason
from ganger_common.access.interceptor import caller_allowance
from ganger_common.core.interface import Core, Link, Note, Stored
from ganger_common.core.turns import RETRY_SECONDS, Turns
from ganger_common.identity import Role
from ganger_common.metrics import COMMIT_SECONDS, COMMITS, FAILED_COMMITS, STREAMS, Samples
from ganger_common.process.logs import log_notes
from ganger_common.shell import clock
from ganger_common.shell.mailbox import Backlog, Mailbox
from ganger_common.storage.interface import Reader, Store

C = TypeVar("C", bound=Core)
T = TypeVar("T")

log = structlog.get_logger()


class Shell(Generic[C]):
    """Events reach the core at once, even while a commit runs; all that they decide in that time
    goes into the next commit together.

    If a commit fails or the core crashes, memory is ahead of the disk. The shell then does what a
    restart would do: it fails the waiting calls, closes every link and rebuilds the core.
    """

    def __init__(
        self,
        store: Store,
        core: C,
        build: Callable[[Stored, float], C],
        perform: Callable[[Any], None] | None,
    ) -> None:
        self._store = store
        self.reader: Reader = store
        """For the tables that the core does not keep in memory."""
        self._core = core
        self._build = build
        self._turns = Turns(self._send, perform or _ignore, _log_soon, _answer)
        self._sizes: dict[int, int] = {}
        """Of the messages being announced, by `id`: many watchers may share one update."""
        self._mailboxes: dict[Link, Mailbox] = {}
        self._backlogs: defaultdict[tuple[str, str], Backlog] = defaultdict(Backlog)
        self._questions: list[Callable[[C, float], None]] = []
        self._wake = asyncio.Event()
        self._fault: GangerError | None = None
        self._stopping = False
        self._counts = {(metric, ()): 0.0 for metric in (COMMITS, COMMIT_SECONDS, FAILED_COMMITS)}

    def post(self, event: Callable[[C, float], T]) -> T:
        """Hand the core an event, without waiting for the commit."""
        if self._fault is not None:
            raise self._fault
        self._wake.set()
        now = clock.now()
        try:
            return event(self._core, now)
        except GangerError:
            raise
        except Exception as error:
            self._fault = _crash(error)
            raise self._fault from error
        finally:
            if (allowance := caller_allowance()) is not None:
                allowance.count_work(clock.now() - now)

    async def write(self, event: Callable[[C, float], T]) -> T:
        """Hand the core an event or a question. The answer comes once all it saw is on disk."""
        try:
            return self.post(event)
        finally:
            if self._fault is None:
                waiter = asyncio.get_running_loop().create_future()
                self._turns.wait(waiter)
                await waiter

    async def read(self, question: Callable[[C, float], T]) -> T:
        """As `write`, for a question that changes nothing. It is answered even on a full disk."""
        try:
            return await self.write(question)
        except GangerError as error:
            if error.reason is not Reason.STORAGE_FAILED:
                raise
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def put(core: C, now: float) -> None:
            try:
                answer.set_result(question(core, now))
            except Exception as error:
                if not answer.done():
                    answer.set_exception(error)

        if self._fault is None:
            return await self.read(question)
        # A core that has just been rebuilt knows only what is on disk, so no commit need follow.
        self._questions.append(put)
        return await answer

    async def read_uncommitted(self, question: Callable[[C, float], T]) -> T:
        """As `post`, for a question that changes nothing. It waits only if a write just failed."""
        return self.post(question) if self._fault is None else await self.read(question)

    @contextmanager
    def linked(self, link: Link) -> Iterator[Mailbox]:
        """Hold a link open, and tell the core when it closes."""
        if self._fault is not None:
            raise self._fault
        who = link.caller
        shared = self._backlogs[who.account] if who and who.role is not Role.SERVICE else None
        mailbox = self._mailboxes[link] = Mailbox(shared)
        try:
            yield mailbox
        finally:
            mailbox.leave()
            # A rebuilt core never knew this link.
            if self._mailboxes.pop(link, None) is not None and self._fault is None:
                self.post(lambda core, now: core.closed(link, now))

    def deliver(self, link: Link, update: Message) -> None:
        """Hand the core an update from a link, and close the link if the core refuses it."""
        mailbox = self._mailboxes.get(link)
        if mailbox is not None and mailbox.error is None:
            try:
                self.post(lambda core, now: core.received(link, update, now))
                mailbox.heard = True
            except GangerError as error:
                mailbox.close(error)

    def hears(self, peer: str) -> bool:
        """Whether a peer that this side dials has answered on a stream that is still open."""
        return any(
            link.kind == peer and link.caller is None and box.heard and box.error is None
            for link, box in self._mailboxes.items()
        )

    def samples(self) -> Samples:
        """The shell's own metrics, and what the core has counted."""
        streams = Counter((STREAMS, (link.kind,)) for link in self._mailboxes)
        return [*self._counts.items(), *streams.items(), *self._core.out.counts.items()]

    def close_links(self, error: GangerError) -> None:
        """End every stream without telling the core, for which the peers did nothing wrong."""
        mailboxes, self._mailboxes = self._mailboxes, {}
        for mailbox in mailboxes.values():
            mailbox.close(error)

    def stop(self) -> None:
        """Make `run` return after one last commit."""
        self._stopping = True
        self._wake.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            last = self._stopping
            deadline = await self._turn()
            if last:
                return
            timer = None
            if deadline is not None:
                timer = loop.call_later(max(deadline - clock.now(), 0.001), self._wake.set)
            await self._wake.wait()
            if timer is not None:
                timer.cancel()

    async def _turn(self) -> float | None:
        try:
            turn = self.post(partial(self._turns.begin, last=self._stopping))
            self._wake.clear()
            if turn.decisions.writes:
                began = time.monotonic()
                await self._store.commit(turn.decisions.writes)
                self._counts[COMMITS, ()] += 1
                self._counts[COMMIT_SECONDS, ()] += time.monotonic() - began
        except Exception as error:
            fault = self._fault = error if isinstance(error, GangerError) else _crash(error)
            self._turns.fail(fault)
            await self._rebuild(fault)
            return clock.now() + RETRY_SECONDS
        self._turns.finish(turn)
        self._sizes.clear()
        return turn.deadline

    async def _rebuild(self, fault: GangerError) -> None:
        log.error("going back to what is on disk", cause=fault.message)
        self._counts[FAILED_COMMITS, ()] += 1
        self.close_links(fault)
        self._core = await _load(self._store, self._build)
        self._fault = None
        while self._questions:
            self._questions.pop()(self._core, clock.now())
        if not self._stopping:
            self._wake.clear()

    def _send(self, link: Link, message: Message | GangerError) -> None:
        if (mailbox := self._mailboxes.get(link)) is None:
            return
        if isinstance(message, GangerError):
            mailbox.close(message)
        else:
            size = self._sizes[id(message)] = self._sizes.get(id(message)) or message.ByteSize()
            mailbox.put(message, size)


async def _load(store: Store, build: Callable[[Stored, float], C]) -> C:
    stored = await store.load()
    # All that is made here lives on, so the collector would walk it again and again for nothing.
    gc.disable()
    try:
        return build(stored, clock.now())
    finally:
        gc.enable()


def _crash(error: Exception) -> GangerError:
    log.error("the core crashed", exc_info=error)
    return GangerError(Reason.INTERNAL, "an internal fault; see the service's log")


def _ignore(effect: object) -> None:
    pass


def _log_soon(notes: list[Note]) -> None:
    """Not before the messages have gone, since somebody waits for those."""
    asyncio.get_running_loop().call_soon(log_notes, notes)


def _answer(waiter: asyncio.Future[None], fault: GangerError | None) -> None:
    if waiter.done():
        return
    if fault is None:
        waiter.set_result(None)
    else:
        waiter.set_exception(fault)


@asynccontextmanager
async def running_shell(
    store: Store,
    build: Callable[[Stored, float], C],
    perform: Callable[[Any], None] | None = None,
) -> AsyncIterator[Shell[C]]:
    """Run the core that `build` makes from the store. `perform` carries out its effects."""
    shell = Shell(store, await _load(store, build), build, perform)
    running = asyncio.create_task(shell.run())
    host = asyncio.current_task()

    def cancel_host(done: asyncio.Task[None]) -> None:
        """A shell that cannot even rebuild its core must take the process down with it."""
        if host is not None and not done.cancelled() and done.exception() is not None:
            host.cancel()

    running.add_done_callback(cancel_host)
    try:
        yield shell
    finally:
        shell.stop()
        await running
