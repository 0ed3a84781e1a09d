"""Where and how a job runs. Settings are separate values that merge; None means "not said"."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ganger.config import ClientConfig
from ganger.errors import invalid, refusal
from ganger.values import arguments
from ganger.values.arguments import Duration, PathName, Resources, Word

T = TypeVar("T")
_DEFAULT_RESOURCES = {"vcores": 1.0, "memory": 512.0}
_DEFAULT_INTERVAL = 2.0


class Settings:
    """Any of the classes below, or several of them merged with `|`."""

    def __or__(self, other: "Settings") -> "Merged":
        return merge(self, other)

    def _read(self, name: str, read: Callable[..., object], **rules: int) -> None:
        """Keep a field in one form, so that two spellings of one value do not conflict."""
        object.__setattr__(self, name, arguments.optional(read, name, getattr(self, name), **rules))


@dataclass(frozen=True)
class InProcess(Settings):
    """The runtime for debugging: every task in turn, in the calling thread."""


@dataclass(frozen=True, kw_only=True)
class Local(Settings):
    """The default runtime: a process for each task, on a cluster that lasts as long as the job."""

    evaluators: int | None = None
    """How many tasks it has room for. The default is the least that will do: mappers + 1."""
    directory: PathName | None = None
    """Keeps the cluster's state and the tasks' logs. By default they go with the job."""

    def __post_init__(self) -> None:
        self._read("evaluators", arguments.whole, least=2)
        self._read("directory", arguments.path)


@dataclass(frozen=True, kw_only=True)
class Cluster(Settings):
    """The shared cluster, as a gang in a queue."""

    config: ClientConfig | PathName | None = None
    """By default, the file that GANGER_CONFIG names."""
    queue: str | None = None
    priority: int | None = None
    namespace: str | None = None
    python: PathName | None = None
    """The tasks' interpreter. By default, the path of the caller's."""
    working_directory: PathName | None = None
    """The tasks'. By default, the caller's."""
    image: str | None = None
    """For nodes that run containers."""

    def __post_init__(self) -> None:
        if not isinstance(self.config, ClientConfig):
            self._read("config", _path_text)
        self._read("priority", arguments.priority)
        for name in ("queue", "namespace", "image"):
            self._read(name, arguments.text)
        for name in ("python", "working_directory"):
            self._read(name, _path_text)


@dataclass(frozen=True, kw_only=True)
class JobSettings(Settings):
    name: str | None = None
    """The start of the job's name in `ganger list`. Default: "imru"."""
    mapper_resources: Resources | None = None
    """Each mapper's request, such as "vcores=4,memory=8Gi,gpu=1", or a dictionary.
    Default: one core and 512 MiB."""
    update_resources: Resources | None = None
    env: Mapping[str, Word] | None = None
    """Variables for the tasks' processes, which get only PATH from the caller's."""
    max_retries: int | None = None
    """Default: 10."""
    checkpoint_every: int | None = None
    """In rounds, unless one gives a result, or the mappers' states are dear to save. Default: 1."""
    checkpoint: PathName | None = None
    """The caller's file for it. The job goes on from one that exists. Default: a new file."""
    show_output: bool | None = None
    """Whether what the tasks print is copied to the caller's standard error. Default: yes."""

    def __post_init__(self) -> None:
        self._read("name", arguments.text)
        if self.name is not None and not re.fullmatch("[a-z][a-z0-9-]{0,39}", self.name):
            rule = "up to 40 lower-case letters, digits and hyphens, starting with a letter"
            raise invalid(f"name must be {rule}, not {self.name!r}")
        self._read("mapper_resources", _resources_text)
        self._read("update_resources", _resources_text)
        self._read("env", arguments.mapping)
        self._read("max_retries", arguments.whole)
        self._read("checkpoint_every", arguments.whole, least=1, most=2**63)
        self._read("checkpoint", _file)
        self._read("show_output", arguments.flag)


@dataclass(frozen=True, kw_only=True)
class Connection(Settings):
    """How long the caller and the tasks try to reach a task."""

    retries: int | None = None
    """Default: 300."""
    interval: Duration | None = None
    """The time between tries. Default: 2 seconds."""

    def __post_init__(self) -> None:
        self._read("retries", arguments.whole, least=1)
        self._read("interval", arguments.seconds)
        if not self._seconds:
            raise invalid("interval must be above zero")

    @property
    def _seconds(self) -> float:
        return arguments.seconds("interval", _given(self.interval, _DEFAULT_INTERVAL))

    @property
    def patience(self) -> float:
        """The seconds that all the tries take."""
        return _given(self.retries, 300) * self._seconds

    def delays(self) -> Iterator[float]:
        """The pauses between tries. Extra, early ones keep each to a tenth of the wait so far."""
        waited = 0.0
        while waited < self.patience:
            delay = min(max(waited / 10, 0.01), self._seconds)
            waited += delay
            yield delay


@dataclass(frozen=True)
class Merged(Settings):
    """At most one value of each sort, and the defaults for what they leave unsaid."""

    runtime: InProcess | Local | Cluster | None = None
    job: JobSettings = dataclasses.field(default_factory=JobSettings)
    connection: Connection = dataclasses.field(default_factory=Connection)

    @property
    def max_retries(self) -> int:
        return _given(self.job.max_retries, 10)

    @property
    def checkpoint_every(self) -> int:
        return _given(self.job.checkpoint_every, 1)

    @property
    def mapper_resources(self) -> Mapping[str, float]:
        return _DEFAULT_RESOURCES | arguments.resources(
            "mapper_resources", self.job.mapper_resources
        )

    @property
    def update_resources(self) -> Mapping[str, float]:
        return _DEFAULT_RESOURCES | arguments.resources(
            "update_resources", self.job.update_resources
        )


def merge(*settings: Settings | None) -> Merged:
    """Combine settings, in any order. Two different values for one thing are an error."""
    sorts: dict[str, Any] = {}
    for value in _flattened(settings):
        sort = _SORTS.get(type(value))
        if sort is None:
            kinds = ", ".join(f"{kind.__name__}()" for kind in _SORTS)
            raise invalid(f"{value!r:.80} is not a setting: give one of {kinds}")
        sorts[sort] = _combined(sorts.get(sort, value), value)
    return Merged(**sorts)


_SORTS = {
    InProcess: "runtime",
    Local: "runtime",
    Cluster: "runtime",
    JobSettings: "job",
    Connection: "connection",
}


def _flattened(settings: Iterable[Any]) -> Iterator[Settings]:
    for value in settings:
        if isinstance(value, Merged):
            yield from _flattened((value.runtime, value.job, value.connection))
        elif isinstance(value, list | tuple):
            yield from _flattened(value)
        elif value is not None:
            yield value


def _combined(first: Any, second: Any) -> Any:
    kind = type(first).__name__
    if type(first) is not type(second):
        raise invalid(f"conflicting settings: the runtime is {kind} and {type(second).__name__}")
    said = {name: value for name, value in vars(second).items() if value is not None}
    for name, value in said.items():
        if (earlier := getattr(first, name)) not in (None, value):
            raise invalid(f"conflicting settings: {kind}.{name} is {earlier!r} and {value!r}")
    return dataclasses.replace(first, **said)


def _given(value: T | None, default: T) -> T:
    return default if value is None else value


def _path_text(name: str, value: object) -> str:
    """As text, because a Path drops the `./` that keeps a program from being looked for in PATH."""
    path = arguments.path(name, value)
    return value if isinstance(value, str) and not value.startswith("~") else str(path)


def _file(name: str, value: object) -> Path:
    if not (path := arguments.path(name, value)).name:
        raise refusal(name, "the path of a file", value)
    return path


def _resources_text(name: str, value: object) -> str:
    amounts = arguments.resources(name, value)
    if isinstance(value, str):
        return value
    return ",".join(f"{resource}={amount:.15g}" for resource, amount in amounts.items())
