"""The runtime for debugging. It has the others' tree, codecs and checkpoints, and no processes.

Here `sys.exit()` in the job's code loses the task, as it would if the task were a process.
"""

import dataclasses
import traceback
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ganger.imru import pickling
from ganger.imru.caller.progress import Progress
from ganger.imru.caller.retries import Retries
from ganger.imru.errors import UserCodeError
from ganger.imru.mapper_state import States, TrackedMapper
from ganger.imru.model import CURRENT_TASK
from ganger.imru.pickling import Buffer, copied
from ganger.imru.program import Outcome, Program, Updater, make_mapper
from ganger.imru.settings import Merged
from ganger.imru.tree import UPDATE, Reducer, children_of, task_info, task_name


class _Edge:
    def __init__(self) -> None:
        self._frames: deque[tuple[int, list[memoryview]]] = deque()

    def send(self, tag: int, parts: Sequence[Buffer]) -> None:
        self._frames.append((tag, copied(parts)))

    def receive(self) -> tuple[int, list[memoryview]]:
        return self._frames.popleft()


class InProcessExecution:
    """One run of a job, whose tasks take turns in the calling thread."""

    def __init__(self, program: Program, settings: Merged, progress: Progress) -> None:
        self.name = settings.job.name or "imru"
        self.retries = Retries(settings.max_retries)
        self._program = program
        self._job = program.bare
        self._checkpoint_every = settings.checkpoint_every
        self._reducer = Reducer(self._job)
        self._start = copied(pickling.dumps((self._job.update, self._job.result_handler)))
        self._progress = progress
        self._updater: Updater | None = None
        self._mappers: dict[int, TrackedMapper] = {}
        self._restored: set[int] = set()
        self._attempt = 0
        self._lost: dict[int, str] = {}
        self._over = False
        progress.rewind()

    def next_result(self) -> list[memoryview] | None:
        outbox = self._progress.outbox
        while outbox.is_empty() and not (self._over or outbox.complete):
            if (outcome := self._round()) is None:
                self._recover()
            else:
                self._record(outcome)
        return None if outbox.is_empty() else self._progress.take()

    def close(self) -> None:
        self._over = True

    def _record(self, outcome: Outcome) -> None:
        by_rank = None
        if outcome.checkpoint is not None:
            by_rank = {**outcome.states, UPDATE: copied(outcome.checkpoint)}
        result = None if outcome.result is None else copied(outcome.result)
        self._progress.record(outcome.rounds, result, by_rank, done=outcome.done, wait=False)

    def _round(self) -> Outcome | None:
        """None if a task was lost."""
        ranks = range(1, self._program.mappers + 1)
        for rank in ranks:
            if rank not in self._restored:
                self._restore_mapper(rank)
        if self._lost:
            return None
        with self._as_task(UPDATE):
            updater = self._updater = self._updater or self._load_updater()
            if updater.input is None:
                return updater.initialize()
            input, states = updater.input, States() if updater.wants_states() else None
        outputs = {}
        for rank in () if self._lost else ranks:
            with self._as_task(rank):
                outputs[rank] = self._mappers[rank].map(self._job.input_codec.decode(copied(input)))
                if states is not None:
                    states |= States.decode(copied(self._mappers[rank].save().encode()))
        edges: dict[int, _Edge] = defaultdict(_Edge)
        for rank in reversed(range(len(ranks) + 1)):
            if self._lost:
                break
            children = [edges[child] for child in children_of(rank, len(ranks))]
            with self._as_task(rank):
                if rank == UPDATE:
                    return updater.update(self._reducer.gather(children), states)
                self._reducer.pass_up(outputs.pop(rank), children, edges[rank])
        return None

    def _restore_mapper(self, rank: int) -> None:
        with self._as_task(rank):
            if rank in self._mappers and not self._mappers[rank].restore(self._saved(rank)):
                del self._mappers[rank]
        if rank not in self._mappers:
            partition = copied(self._program.partition(rank - 1))
            with self._as_task(rank):
                self._mappers[rank] = make_mapper(self._job, rank, partition)
                self._mappers[rank].restore(self._saved(rank))
        self._restored.add(rank)

    def _saved(self, rank: int) -> list[memoryview] | None:
        return None if (part := self._progress.part_of(rank)) is None else copied(part)

    def _load_updater(self) -> Updater:
        update, handler = pickling.loads(copied(self._start))
        job = dataclasses.replace(self._job, update=update, result_handler=handler)
        return Updater(job, self._checkpoint_every, self._saved(UPDATE))

    def _recover(self) -> None:
        for rank, cause in self._lost.items():
            self.retries.task_lost(rank, cause)
            self._mappers.pop(rank, None)
        if UPDATE in self._lost or not (self._updater and self._updater.is_saved):
            self._updater = None
        self._progress.rewind()
        self._restored.clear()
        self._lost.clear()
        self._attempt += 1
        self.retries.attempt_begins()

    @contextmanager
    def _as_task(self, rank: int) -> Iterator[None]:
        outside = CURRENT_TASK.set(task_info(rank, self._program.mappers, self._attempt))
        try:
            yield
        except SystemExit as exit:
            self._lost[rank] = f"{task_name(rank)} exited with code {exit.code}"
        except Exception as error:
            raise UserCodeError(task_name(rank), traceback.format_exc()) from error
        finally:
            CURRENT_TASK.reset(outside)
