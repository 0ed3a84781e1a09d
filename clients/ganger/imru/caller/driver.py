"""The caller's side of a job that runs in processes.

The cluster starts and replaces the tasks. The driver dials each, gives it its code and its
partition. Whenever all are idle it takes them to the last checkpoint, and begins an attempt. When
one leaves the tree it halts the rest, which keep what they have loaded. The rounds themselves never
pass through here.
"""

import functools
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Protocol

from ganger.imru import messages, pickling
from ganger.imru.caller.evaluators import Evaluator, Process
from ganger.imru.caller.progress import Progress
from ganger.imru.caller.retries import Retries
from ganger.imru.errors import UserCodeError
from ganger.imru.messages import FATAL_EXIT_CODE, Attachments, Message
from ganger.imru.network.connections import Dialler
from ganger.imru.network.tls import Credentials, new_key
from ganger.imru.program import Program
from ganger.imru.settings import Merged
from ganger.imru.tree import UPDATE, parent_of, task_name


@dataclass(frozen=True)
class End:
    """Of a process."""

    cause: str
    evicted: bool
    """The cluster stopped it or lost its node, and neither is the job's fault."""


@dataclass(frozen=True)
class Roster:
    """The job's processes, as the cluster sees them."""

    running: Mapping[int, Process] = field(default_factory=dict)
    """By rank."""
    ended: Mapping[tuple[int, int], End] = field(default_factory=dict)
    """By rank and number."""


class Host(Protocol):
    """Runs a process for each task, and another in the place of one that ends."""

    name: str
    encrypted: bool

    def open(
        self, key: bytes, changed: Callable[[Roster], None], fail: Callable[[BaseException], None]
    ) -> None: ...

    def close(self, *, ending: bool) -> None:
        """Leave no process. `ending` says that they have been told to exit."""


class Driver:
    """Steers a job's tasks. All decisions are made on one thread, from a queue of events."""

    def __init__(self, program: Program, settings: Merged, host: Host, progress: Progress) -> None:
        self.name = host.name
        self.retries = Retries(settings.max_retries)
        self._program = program
        self._settings = settings
        self._host = host
        self._import_path = _import_path()
        self._key = new_key()
        self._credentials = Credentials.of(self._key)
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._progress = progress
        self._outbox = progress.outbox
        self._roster = Roster()
        self._evaluators: dict[int, Evaluator] = {}
        self._attempts = 0
        self._in_attempt = False
        self._complaint = ""
        self._over = False
        host.open(self._key, functools.partial(self._post, self._roster_changed), self.fail)
        self._dialler = Dialler(settings.connection, host.encrypted)
        self._thread = threading.Thread(target=self._drive, name="imru-driver", daemon=True)
        self._thread.start()

    # For the caller.

    def next_result(self) -> list[memoryview] | None:
        return self._progress.take()

    def close(self) -> None:
        self._outbox.abandon()
        self._post(self._stop)
        self._thread.join()

    # For the evaluators' and the host's threads.

    def heard(self, evaluator: Evaluator, report: Message, attachments: Attachments) -> None:
        if not isinstance(report, messages.RoundEnded):
            self._post(self._reported, evaluator, report, attachments)
            return
        result, checkpoint, *states = attachments
        by_rank = None
        if checkpoint is not None:
            by_rank = {r: p or [] for r, p in zip(report.ranks, states, strict=True)}
            by_rank[UPDATE] = checkpoint
        self._progress.record(report.rounds, result, by_rank, done=report.done)
        if report.done:
            self._post(self._stop)

    def gone(self, evaluator: Evaluator) -> None:
        self._post(self._forget, evaluator)

    def fail(self, error: BaseException) -> None:
        self._post(_raise, error)

    def _post(self, handler: Callable[..., None], *arguments: object) -> None:
        self._events.put(functools.partial(handler, *arguments))

    # On the driver's thread.

    def _drive(self) -> None:
        failure: BaseException | None = None
        try:
            while not self._over:
                self._events.get()()
        except BaseException as error:
            failure = error
        try:
            self._host.close(ending=self._order_exits(failure))
        finally:
            for evaluator in self._evaluators.values():
                evaluator.dismiss()
            self._outbox.end(failure)

    def _roster_changed(self, roster: Roster) -> None:
        known, self._roster = self._roster.ended, roster
        for rank, number in sorted(roster.ended.keys() - known.keys()):
            if (end := roster.ended[rank, number]).evicted:
                self.retries.task_evicted(end.cause)
            else:
                self.retries.task_lost(rank, end.cause)
        for rank, evaluator in self._evaluators.items():
            if roster.running.get(rank) != evaluator.process:
                evaluator.dismiss()
        self._dial_new()

    def _dial_new(self) -> None:
        for rank, process in self._roster.running.items():
            if rank not in self._evaluators:
                self._evaluators[rank] = Evaluator(process, self._credentials, self._dialler, self)

    def _forget(self, evaluator: Evaluator) -> None:
        del self._evaluators[evaluator.process.rank]
        self._halt(f"the caller lost its connection to {task_name(evaluator.process.rank)}")
        self._dial_new()

    def _reported(self, evaluator: Evaluator, report: Message, attachments: Attachments) -> None:
        name = task_name(evaluator.process.rank)
        match report:
            case messages.Hello(loaded=False) | messages.Unloaded():
                self._load(evaluator)
            case messages.Hello(loaded=True):
                self._idle(evaluator)
            case messages.Idle(complaint):
                self._halt(f"{name} lost a connection ({complaint})")
                self._idle(evaluator)
            case messages.Raised(traceback):
                error = UserCodeError(name, traceback)
                with suppress(Exception):
                    error.__cause__ = pickling.loads(attachments[0] or ())
                raise error

    def _load(self, evaluator: Evaluator) -> None:
        rank, program = evaluator.process.rank, self._program
        load = messages.Load(self._import_path, self._settings.checkpoint_every, self._attempts)
        evaluator.restored = False
        evaluator.order(
            load, lambda: (program.code, None if rank == UPDATE else program.partition(rank - 1))
        )

    def _restore(self, evaluator: Evaluator) -> None:
        evaluator.idle, evaluator.restored = False, True
        part = self._progress.part_of(evaluator.process.rank)
        evaluator.order(messages.Restore(), lambda: (part,))

    def _idle(self, evaluator: Evaluator) -> None:
        evaluator.idle = True
        everyone = self._evaluators
        if len(everyone) <= self._program.mappers or not all(
            one.idle and one.process == self._roster.running.get(rank)
            for rank, one in everyone.items()
        ):
            return
        # Only now is the checkpoint final, for the update task is idle and all its reports are in.
        if stale := [one for one in everyone.values() if not one.restored]:
            self._progress.rewind()
            for one in stale:
                self._restore(one)
            return
        self.retries.attempt_begins(self._complaint)
        for rank, one in sorted(everyone.items()):
            parent = None if rank == UPDATE else everyone[parent_of(rank)].process.address
            one.idle = one.restored = False
            one.order(messages.Begin(self._attempts, parent, self._dialler))
        self._attempts += 1
        self._in_attempt = True

    def _halt(self, complaint: str) -> None:
        if self._in_attempt:
            self._in_attempt = False
            self._complaint = complaint
            for evaluator in self._evaluators.values():
                evaluator.order(messages.Halt())

    def _stop(self) -> None:
        self._over = True

    def _order_exits(self, failure: BaseException | None) -> bool:
        """Have the tasks tell the cluster how the job ended, if it has. Return whether any will."""
        if failure is None and not self._outbox.complete:
            return False
        code = 0 if self._outbox.complete else FATAL_EXIT_CODE
        # The cluster names the first task to fail, so that should be the one at fault.
        culprit = failure.task if code and isinstance(failure, UserCodeError) else None
        told = [one for rank, one in self._evaluators.items() if culprit in (None, task_name(rank))]
        for evaluator in told:
            evaluator.order(messages.Exit(code))
        return bool(told)


def _raise(error: BaseException) -> None:
    raise error


def _import_path() -> list[str]:
    """Where the caller finds modules of its own, such as those beside its script."""
    # Not the whole prefix: a project may lie under /usr, or be its own virtual environment.
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    entries = (Path(entry).absolute() for entry in sys.path)
    return [str(entry) for entry in entries if not any(map(entry.is_relative_to, installed))]
