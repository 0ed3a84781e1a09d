"""What a user writes: a mapper, a reduce function and an update."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from ganger.errors import GangerError, Reason, invalid, refusal
from ganger.imru.chunks import Chunker
from ganger.imru.codecs import Codec, PickleCodec

Input = TypeVar("Input")
Output = TypeVar("Output")
Result = TypeVar("Result")
Input_co = TypeVar("Input_co", covariant=True)
Input_contra = TypeVar("Input_contra", contravariant=True)
Output_co = TypeVar("Output_co", covariant=True)
Output_contra = TypeVar("Output_contra", contravariant=True)
Result_co = TypeVar("Result_co", covariant=True)


@dataclass(frozen=True)
class AnotherRound(Generic[Input_co, Result_co]):
    """Send `input` to every mapper. A `result` other than None goes to the caller meanwhile."""

    input: Input_co
    result: Result_co | None = None


@dataclass(frozen=True)
class Done(Generic[Result_co]):
    """End the job with its last result."""

    result: Result_co


Step: TypeAlias = AnotherRound[Input, Result] | Done[Result]


class Mapper(Protocol[Input_contra, Output_co]):
    """Made from its partition, and kept between rounds. What `map` changes is checkpointed.

    A class may limit that to the attributes that it lists as `checkpointed`.
    """

    def map(self, input: Input_contra, /) -> Output_co: ...


class Update(Protocol[Input_co, Output_contra, Result_co]):
    """Steers the job. The object is pickled after each round, and that is the checkpoint."""

    def initialize(self) -> Step[Input_co, Result_co]: ...

    def update(self, reduced: Output_contra, /) -> Step[Input_co, Result_co]: ...


@dataclass(frozen=True, kw_only=True)
class Job(Generic[Input, Output, Result]):
    """A computation, apart from where it runs. Running it works on copies, so it can run again."""

    mapper: Callable[..., Mapper[Input, Output]]
    """Usually a class. Called with the partition, and the mapper's settings as keywords."""
    reduce: Callable[[Output, Output], Output]
    """Associative and commutative. It may change its first argument and return that."""
    update: Update[Input, Output, Result]
    partitions: Sequence[Any] = range(4)
    """An item for each mapper: the data itself, or what the mapper needs to load it."""
    mapper_settings: Callable[[int, int], Mapping[str, Any]] | None = None
    """Called by `start`, with each mapper's index and the number of mappers."""
    result_handler: Callable[[Result], object] | None = None
    """Called in the update task with each result, and checkpointed with the update."""
    input_codec: Codec[Input] = field(default_factory=PickleCodec)
    output_codec: Codec[Output] = field(default_factory=PickleCodec)
    result_codec: Codec[Result] = field(default_factory=PickleCodec)
    chunks: Chunker[Output] | None = None
    """Splits map outputs into pieces that are reduced one by one, while the rest travel."""

    def __post_init__(self) -> None:
        if not (callable(self.mapper) and callable(self.reduce)):
            raise invalid("mapper must be a class or a function, and reduce a function")
        for name in ("mapper_settings", "result_handler"):
            if not ((function := getattr(self, name)) is None or callable(function)):
                raise invalid(f"{name} must be a function, not {function!r:.80}")
        check_object("update", self.update, "initialize", "update")
        for name in ("input_codec", "output_codec", "result_codec"):
            check_object(name, getattr(self, name), "encode", "decode")
        if self.chunks is not None:
            check_object("chunks", self.chunks, "split", "join")
        object.__setattr__(self, "partitions", _partitions(self.partitions))


def _partitions(given: Any) -> Any:
    """A sequence stays as it is, since it may load each item only when that is asked for."""
    # A data frame's length counts its rows, but its items are its columns.
    is_one = isinstance(given, str | bytes | Mapping) or hasattr(given, "columns")
    if not is_one and (hasattr(given, "iloc") or not hasattr(given, "__getitem__")):
        given = list(given) if isinstance(given, Iterable) else given
    with suppress(TypeError):
        if not is_one and hasattr(given, "__getitem__") and len(given):
            return given
    raise refusal("partitions", "a sequence with an item for each mapper", given)


def mapper(function: Callable[..., Output]) -> Callable[..., Mapper[Any, Output]]:
    """Make a mapper of `function(partition, input, **settings)`."""
    if not callable(function):
        raise refusal("function", "a function f(partition, input)", function)
    return functools.partial(_FunctionMapper, function)


class _FunctionMapper(Generic[Output]):
    checkpointed = ("partition", "settings")

    def __init__(self, function: Callable[..., Output], partition: Any, /, **settings: Any) -> None:
        self._function, self.partition, self.settings = function, partition, settings

    def map(self, input: Any, /) -> Output:
        return self._function(self.partition, input, **self.settings)


@dataclass(frozen=True)
class TaskInfo:
    index: int | None
    """The mapper's, from 0. None in the update task."""
    mappers: int
    attempt: int
    """From 0. It rises whenever the job resumes, after a fault or a preemption."""


CURRENT_TASK: ContextVar[TaskInfo] = ContextVar("imru_task")


def current_task() -> TaskInfo:
    """Which task the calling code runs in."""
    if (task := CURRENT_TASK.get(None)) is None:
        raise GangerError(Reason.WRONG_STATE, "current_task() is for code that an IMRU job runs")
    return task


def check_object(name: str, value: object, *methods: str) -> None:
    if isinstance(value, type):
        raise invalid(f"{name} must be an object: write {value.__name__}()")
    if not all(hasattr(value, method) for method in methods):
        raise invalid(f"{name} must have the methods {' and '.join(methods)}")
