"""The process of one task. It listens on its port and does as the job's caller says.

The job's code has the main thread. Another thread takes orders, so that a halt or the caller's
death is noticed in the middle of a round.
"""

import argparse
import os
import secrets
import ssl
import sys
import threading
import traceback
from contextlib import closing, suppress
from functools import reduce
from operator import or_
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

from ganger.imru import messages, pickling
from ganger.imru.buffers import recycle_large_blocks
from ganger.imru.mapper_state import States, TrackedMapper
from ganger.imru.messages import FATAL_EXIT_CODE, Attachments
from ganger.imru.model import CURRENT_TASK, Job
from ganger.imru.network.connections import Listener
from ganger.imru.network.links import Link, LinkBroken, send_to_all
from ganger.imru.network.tls import Credentials
from ganger.imru.program import Outcome, Updater, make_mapper
from ganger.imru.tree import UPDATE, Reducer, Tag, task_info
from ganger.imru.tree_links import TreeLinks

REDIAL_SECONDS = 15.0
"""The wait for a caller whose machine says that it has hung up, and so is most likely dead."""


class Work:
    """The job's code, and all that it keeps between rounds."""

    def __init__(self, rank: int, load: messages.Load, attachments: Attachments) -> None:
        code, data = attachments
        assert code is not None
        sys.path[:0] = [entry for entry in load.import_path if entry not in sys.path]
        self._rank = rank
        self._job: Job[Any, Any, Any] = pickling.load_code(code)
        self._reducer = Reducer(self._job)
        self._mappers = len(self._job.partitions)
        CURRENT_TASK.set(task_info(rank, self._mappers, load.attempt))
        self._checkpoint_every = load.checkpoint_every
        self._role: Updater | TrackedMapper
        if rank == UPDATE:
            self._role = Updater(self._job, load.checkpoint_every, data)
        else:
            self._role = make_mapper(self._job, rank, data or ())

    def restore(self, saved: list[memoryview] | None) -> bool:
        """False if the task has to be loaded anew."""
        if isinstance(self._role, TrackedMapper):
            return self._role.restore(saved)
        if saved is not None and not self._role.is_saved:
            self._role = Updater(self._job, self._checkpoint_every, saved)
        return True

    def attempt(self, links: TreeLinks, reports: Link) -> None:
        """Do rounds until a link breaks or, in the update task, the job is done."""
        CURRENT_TASK.set(task_info(self._rank, self._mappers, links.begin.attempt))
        parent, children = links.connect(self._mappers)
        if isinstance(self._role, Updater):
            self._steer(self._role, children, reports)
            return
        assert parent is not None
        while True:
            # With no names for them, the input and the output are freed as early as can be.
            self._reducer.pass_up(self._map(self._role, parent, children), children, parent)

    def _map(self, mapper: TrackedMapper, parent: Link, children: list[Link]) -> Any:
        tag, parts = parent.receive(children)
        output = mapper.map(self._job.input_codec.decode(parts))
        if tag == Tag.SAVE:
            parent.send(Tag.SAVE, (mapper.save() | _states_of(children)).encode())
        return output

    def _steer(self, updater: Updater, children: list[Link], reports: Link) -> None:
        if updater.input is None:
            _report(reports, updater.initialize())
        while updater.input is not None:
            save = updater.wants_states()
            send_to_all(children, Tag.SAVE if save else Tag.WHOLE, updater.input)
            states = _states_of(children) if save else None
            _report(reports, updater.update(self._reducer.gather(children), states))


def _states_of(children: list[Link]) -> States:
    return reduce(or_, (States.decode(child.receive()[1]) for child in children), States())


def _report(reports: Link, outcome: Outcome) -> None:
    if outcome.result is not None or outcome.checkpoint is not None:
        ended = messages.RoundEnded(outcome.done, outcome.rounds, tuple(outcome.states))
        messages.send(reports, ended, outcome.result, outcome.checkpoint, *outcome.states.values())


class Task:
    """One task of a job, which takes the caller's orders and works as a mapper or the updater."""

    def __init__(self, listener: Listener, rank: int, number: int) -> None:
        self._listener = listener
        self._rank = rank
        self._orders_link = messages.orders_link(rank, number)
        self._steps: SimpleQueue[tuple[Link, object, Attachments]] = SimpleQueue()
        self._work: Work | None = None

    def run(self, patience: float) -> None:
        """Returns when the job has succeeded."""
        threading.Thread(target=self._attend, args=[patience], daemon=True).start()
        while True:
            reports, step, attachments = self._steps.get()
            if isinstance(step, messages.Exit):
                return
            with suppress(LinkBroken):
                self._take(reports, step, attachments)
            attachments.clear()

    def _take(self, reports: Link, step: object, attachments: Attachments) -> None:
        try:
            if isinstance(step, messages.Load):
                self._work = Work(self._rank, step, attachments)
                messages.send(reports, messages.Idle())
            elif isinstance(step, messages.Restore) and self._work:
                if not self._work.restore(attachments[0]):
                    self._work = None
                messages.send(reports, messages.Idle() if self._work else messages.Unloaded())
            elif isinstance(step, TreeLinks) and self._work:
                with closing(step):
                    self._work.attempt(step, reports)
            else:
                reports.close()
        except LinkBroken as broken:
            messages.send(reports, messages.Idle(str(broken)))
        except Exception as error:
            traceback.print_exc()
            pickled = None
            with suppress(Exception):
                pickled = pickling.dumps(error)
            messages.send(reports, messages.Raised(traceback.format_exc()), pickled)

    def _attend(self, patience: float) -> NoReturn:
        """Serve the caller, again whenever it dials again, and end the job if it stays away."""
        callers: SimpleQueue[Link] = SimpleQueue()
        self._listener.expect(self._orders_link, callers.put)
        wait = patience
        while True:
            try:
                with closing(callers.get(timeout=wait)) as orders:
                    self._obey(orders)
            except LinkBroken as broken:
                hung_up = isinstance(broken.__cause__, ConnectionError)
                wait = min(patience, REDIAL_SECONDS) if hung_up else patience
            except Empty:
                _exit(FATAL_EXIT_CODE, f"no word from the job's caller for {wait:g} s")
            except Exception:
                _exit(1, traceback.format_exc())

    def _obey(self, orders: Link) -> NoReturn:
        reports, links = self._greet(orders), None
        try:
            while True:
                order, attachments = messages.receive(orders)
                if links:
                    links.cut()
                if isinstance(order, messages.Begin):
                    links = TreeLinks(self._listener, self._rank, order)
                    self._steps.put((reports, links, []))
                elif isinstance(order, messages.Exit) and order.code:
                    _exit(order.code)
                elif not isinstance(order, messages.Halt):
                    self._steps.put((reports, order, attachments))
        finally:
            if links:
                links.cut()
            reports.cut()
            self._steps.put((reports, None, []))

    def _greet(self, orders: Link) -> Link:
        """Have the caller open the link for reports."""
        name = f"reports {secrets.token_hex(16)}"
        opened: SimpleQueue[Link] = SimpleQueue()
        self._listener.expect(name, opened.put)
        # An update task may be a round ahead of what the caller heard, so it always loads anew.
        loaded = self._work is not None and self._rank != UPDATE
        try:
            hello = messages.Hello(name, sys.implementation.cache_tag, loaded, messages.PROTOCOL)
            messages.send(orders, hello)
            return opened.get(timeout=REDIAL_SECONDS)
        except Empty:
            raise LinkBroken("the caller opened only one link") from None
        finally:
            self._listener.forget(name)


def _exit(code: int, message: str = "") -> NoReturn:
    """End the process now, whatever the job's code is doing."""
    with suppress(Exception):
        if message:
            print(message, file=sys.stderr, flush=True)
        sys.stdout.flush()
    os._exit(code)


def main() -> None:
    parser = argparse.ArgumentParser(
        description="One task of an IMRU job. `ganger.imru` starts it."
    )
    parser.add_argument("--patience", type=float, required=True, help="seconds without a caller")
    patience = parser.parse_args().patience
    try:
        credentials = Credentials(Path(os.environ["GANGER_IMRU_KEY_FILE"]))
    except ssl.SSLError:
        message = "this job has no key: start IMRU jobs with ganger.imru, of this version of Ganger"
        _exit(FATAL_EXIT_CODE, message)
    host, port = os.environ["GANGER_IMRU_HOST"], int(os.environ["GANGER_IMRU_PORT"])
    listener = Listener(host, port, credentials)
    rank, number = int(os.environ["GANGER_IMRU_RANK"]), int(os.environ["GANGER_ATTEMPT"])
    recycle_large_blocks()
    try:
        Task(listener, rank, number).run(patience)
    except SystemExit as exit:
        # Whatever its code, a task that leaves early is lost, and must be replaced.
        _exit(1, f"the job's code called sys.exit({exit.code!r})")


if __name__ == "__main__":
    main()
