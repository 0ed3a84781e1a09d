"""A job packed for its tasks, and what each sort of task makes of it."""

import dataclasses
import inspect
import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ganger.errors import invalid, refusal
from ganger.imru import pickling
from ganger.imru.codecs import PickleCodec, encode
from ganger.imru.errors import JobFailed
from ganger.imru.mapper_state import States, TrackedMapper
from ganger.imru.model import AnotherRound, Done, Job, Update
from ganger.imru.pickling import Buffer

SMALL_PARTITION_BYTES = 2**20
FREE_SECONDS = 0.002
"""Mappers whose states cost no more than this are asked for them in every round."""
CHECKPOINT_SHARE = 0.05
"""Of the job's time, the most that dearer states may take."""
_BYTES_PER_SECOND = 10**8
"""A guess at the way to the caller."""


class Program:
    """The job's code as it was at the start. Partitions are packed only when a task needs one."""

    def __init__(self, job: Job[Any, Any, Any]) -> None:
        self.mappers = len(job.partitions)
        self._partitions = job.partitions
        # Made once, so that a replacement has the settings of the mapper that it replaces.
        make = job.mapper_settings or (lambda index, mappers: {})
        self._settings = [_keywords(make(index, self.mappers)) for index in range(self.mappers)]
        self.bare = dataclasses.replace(job, partitions=range(self.mappers), mapper_settings=None)
        try:
            code, self._known = pickling.dump_code(self.bare)
        except Exception as error:
            message = f"the job cannot be sent to its tasks: {error}"
            raise invalid(message) from error
        self.code = pickling.copied(code)
        self._small: dict[int, list[memoryview]] = {}
        self._digests: dict[int, bytes] = {}

    def partition(self, index: int) -> Sequence[Buffer]:
        """A replacement must get what its predecessor got, whatever the caller has done since."""
        if index in self._small:
            return self._small[index]
        parts = self._pack(index)
        if index not in self._digests and sum(map(len, parts)) <= SMALL_PARTITION_BYTES:
            return self._small.setdefault(index, pickling.copied(parts))
        # Only the partition's arrays are hashed: equal objects may give unequal pickles.
        if self._digests.setdefault(index, digest := pickling.digest(parts[1:])) != digest:
            raise JobFailed(f"partition {index} has changed in the caller since the job began")
        return parts

    def _pack(self, index: int) -> list[Buffer]:
        arguments = self._partitions[index], self._settings[index]
        try:
            return pickling.dumps(arguments, self._known)
        except Exception as error:
            message = f"partition {index} or its settings cannot be sent to a task: {error}"
            raise invalid(message) from error


def _keywords(settings: Any) -> dict[str, Any]:
    try:
        return dict(settings)
    except (TypeError, ValueError):
        raise refusal("what mapper_settings returns", "a dictionary", settings) from None


def make_mapper(job: Job[Any, Any, Any], rank: int, partition: Sequence[Buffer]) -> TrackedMapper:
    data, settings = pickling.loads(partition)
    hint = "To use a function f(partition, input) as the mapper, put @imru.mapper before it."
    try:
        mapper = job.mapper(data, **settings)
    except TypeError as error:
        if inspect.isfunction(job.mapper):
            error.add_note(hint)
        raise
    if not hasattr(mapper, "map"):
        raise TypeError(f"the mapper, {mapper!r:.80}, has no method map(input). {hint}")
    return TrackedMapper(mapper, rank)


@dataclass(frozen=True)
class Outcome:
    """Of a round, for the caller. Its parts count together or not at all."""

    done: bool
    rounds: int
    result: Sequence[Buffer] | None
    checkpoint: Sequence[Buffer] | None = None
    """The update task's part."""
    states: Mapping[int, Sequence[Buffer]] = dataclasses.field(default_factory=dict)
    """The mappers' parts, by rank."""


@dataclass
class _State:
    update: Update[Any, Any, Any]
    handler: Callable[[Any], object] | None
    rounds: int = 0
    input: Any = None


class Updater:
    """The update task's side of the rounds."""

    def __init__(
        self, job: Job[Any, Any, Any], checkpoint_every: int, checkpoint: Sequence[Buffer] | None
    ) -> None:
        self._job = job
        self._checkpoint_every = checkpoint_every
        # Pickled beside the update, an input that is one of its attributes is saved only once.
        self._pickled = type(job.input_codec) is PickleCodec
        self.input: list[memoryview] | None = None
        """For the coming round, encoded. None before `initialize` and after the last round."""
        self._costs, self._asked_time = (0.0, 0.0), 0.0
        self._unsaved_rounds = 0
        self.is_saved = checkpoint is not None
        """Whether the updater has done no round since its last checkpoint."""
        if checkpoint is None:
            self._state = _State(job.update, job.result_handler)
            return
        self._state = pickling.loads(checkpoint)
        saved = self._state.input
        self.input = encode(job.input_codec, saved) if self._pickled else pickling.copied(saved)

    def initialize(self) -> Outcome:
        if start := getattr(self._state.handler, "start", None):
            start()
        return self._take(self._state.update.initialize(), States())

    def wants_states(self) -> bool:
        """Whether the mappers should save theirs in this round, so that it can be checkpointed."""
        cost = min(self._costs)  # One slow time may have been the garbage collector's.
        waited = time.monotonic() - self._asked_time
        return cost <= FREE_SECONDS or cost <= waited * CHECKPOINT_SHARE

    def update(self, reduced: Any, states: States | None) -> Outcome:
        self.input = self._state.input = None
        self.is_saved = False
        self._state.rounds += 1
        self._unsaved_rounds += 1
        if states is not None:
            size = sum(len(part) for parts in states.by_rank.values() for part in parts)
            self._costs = self._costs[1], states.seconds + size / _BYTES_PER_SECOND
            self._asked_time = time.monotonic()
        return self._take(self._state.update.update(reduced), states)

    def _take(self, step: object, states: States | None) -> Outcome:
        if not isinstance(step, AnotherRound | Done):
            raise TypeError(f"the update must return AnotherRound or Done, not {step!r:.80}")
        state, result = self._state, None
        if isinstance(step, Done) or step.result is not None:
            if state.handler is not None:
                state.handler(step.result)
            result = encode(self._job.result_codec, step.result)
        if isinstance(step, Done):
            return Outcome(True, state.rounds, result)
        self.input = encode(self._job.input_codec, step.input)
        due = result is not None or not 0 < self._unsaved_rounds < self._checkpoint_every
        if states is None or not (states.whole and due):
            return Outcome(False, state.rounds, result)
        state.input = step.input if self._pickled else list(map(pickle.PickleBuffer, self.input))
        self.is_saved, self._unsaved_rounds = True, 0
        try:
            return Outcome(False, state.rounds, result, pickling.dumps(state), states.by_rank)
        except Exception as error:
            error.add_note("The update is checkpointed with pickle: give it a __getstate__.")
            raise
