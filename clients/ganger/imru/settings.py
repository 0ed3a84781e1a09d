"""Where and how a job runs. Settings are separate values that merge; None means "not said"."""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ganger.errors import invalid
from ganger.units import parse_resources

if TYPE_CHECKING:
    from ganger.config import ClientConfig

T = TypeVar("T")
_DEFAULT_RESOURCES = {"vcores": 1.0, "memory": 512.0}
_DEFAULT_INTERVAL = 2.0


class Settings:
    """Any of the classes below, or several of them merged with `|`."""

    def __or__(self, other: "Settings") -> "Merged":
        return merge(self, other)


@dataclass(frozen=True)
class InProcess(Settings):
    """The runtime for debugging: every task in turn, in the calling thread."""


@dataclass(frozen=True, kw_only=True)
class Local(Settings):
    """The default runtime: a process for each task, on a cluster that lasts as long as the job."""

    evaluators: int | None = None
    """How many tasks it has room for. The default is the least that will do: mappers + 1."""
    directory: Path | str | None = None
    """Keeps the cluster's state and the tasks' logs. By default they go with the job."""

    def __post_init__(self) -> None:
        _check_count("evaluators", self.evaluators, least=2)
        if self.directory is not None:
            object.__setattr__(self, "directory", Path(self.directory))


@dataclass(frozen=True, kw_only=True)
class Cluster(Settings):
    """The shared cluster, as a gang in a queue."""

    config: "ClientConfig | Path | str | None" = None
    """By default, the file that GANGER_CONFIG names."""
    queue: str | None = None
    priority: int | None = None
    namespace: str | None = None
    python: Path | str | None = None
    """The tasks' interpreter. By default, the path of the caller's."""
    working_directory: Path | str | None = None
    """The tasks'. By default, the caller's."""
    image: str | None = None
    """For nodes that run containers."""

    def __post_init__(self) -> None:
        priority = self.priority
        if priority is not None and not (isinstance(priority, int) and abs(priority) < 2**31):
            raise invalid(f"priority must be a whole number that fits 32 bits, not {priority!r}")
        for name, value in vars(self).items():
            # So that a path does not conflict with the same path as text.
            if isinstance(value, Path):
                object.__setattr__(self, name, str(value))


@dataclass(frozen=True, kw_only=True)
class JobSettings(Settings):
    name: str | None = None
    """The start of the job's name in `ganger list`. Default: "imru"."""
    mapper_resources: str | None = None
    """Such as "vcores=4,memory=8Gi,gpu=1". Default: one core and 512 MiB."""
    update_resources: str | None = None
    env: Mapping[str, str] | None = None
    """Variables for the tasks' processes, which get only PATH from the caller's."""
    max_retries: int | None = None
    """Default: 10."""
    checkpoint_every: int | None = None
    """In rounds, unless one gives a result, or the mappers' states are dear to save. Default: 1."""
    checkpoint: Path | str | None = None
    """The caller's file for it. The job goes on from one that exists. Default: a new file."""
    show_output: bool | None = None
    """Whether what the tasks print is copied to the caller's standard error. Default: yes."""

    def __post_init__(self) -> None:
        if self.name is not None and not re.fullmatch("[a-z][a-z0-9-]{0,39}", self.name):
            rule = "up to 40 lower-case letters, digits and hyphens, starting with a letter"
            raise invalid(f"name must be {rule}, not {self.name!r}")
        env = _given(self.env, {})
        if not isinstance(env, Mapping) or not all(isinstance(text, str) for text in env.values()):
            raise invalid('env must map names to text, like {"SEED": "1"}')
        if self.checkpoint is not None:
            if not (isinstance(self.checkpoint, str | Path) and Path(self.checkpoint).name):
                raise invalid(f"checkpoint must be the path of a file, not {self.checkpoint!r:.80}")
            object.__setattr__(self, "checkpoint", Path(self.checkpoint))
        _check_count("max_retries", self.max_retries, least=0)
        _check_count("checkpoint_every", self.checkpoint_every, least=1)
        for resources in (self.mapper_resources, self.update_resources):
            if not isinstance(resources, str | None):
                raise invalid(f'write resources as text, like "vcores=2,memory=4Gi": {resources}')
            parse_resources(resources or "")


@dataclass(frozen=True, kw_only=True)
class Connection(Settings):
    """How long the caller and the tasks try to reach a task."""

    retries: int | None = None
    """Default: 300."""
    interval: float | None = None
    """The seconds between tries. Default: 2."""

    def __post_init__(self) -> None:
        _check_count("retries", self.retries, least=1)
        interval = _given(self.interval, _DEFAULT_INTERVAL)
        if not (isinstance(interval, int | float) and 0 < interval < math.inf):
            raise invalid(f"interval must be a number of seconds above zero, not {interval!r}")

    @property
    def patience(self) -> float:
        """The seconds that all the tries take."""
        return _given(self.retries, 300) * _given(self.interval, _DEFAULT_INTERVAL)

    def delays(self) -> Iterator[float]:
        """The pauses between tries. Extra, early ones keep each to a tenth of the wait so far."""
        waited = 0.0
        while waited < self.patience:
            delay = min(max(waited / 10, 0.01), _given(self.interval, _DEFAULT_INTERVAL))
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
        return _DEFAULT_RESOURCES | parse_resources(self.job.mapper_resources or "")

    @property
    def update_resources(self) -> Mapping[str, float]:
        return _DEFAULT_RESOURCES | parse_resources(self.job.update_resources or "")


def merge(*settings: Settings) -> Merged:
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


def _flattened(settings: tuple[Settings, ...]) -> Iterator[Settings]:
    for value in settings:
        if isinstance(value, Merged):
            yield from filter(None, (value.runtime, value.job, value.connection))
        else:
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


def _check_count(name: str, value: int | None, least: int) -> None:
    if value is not None and not (isinstance(value, int) and value >= least):
        raise invalid(f"{name} must be a whole number, {least} or more, not {value!r}")
