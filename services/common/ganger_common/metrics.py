"""What a service can say about itself in numbers. `metrics_endpoint` serves them."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Metric:
    """A counter if its name ends in `_total`, and otherwise a gauge."""

    name: str
    meaning: str
    labels: tuple[str, ...] = ()


Series = tuple[Metric, tuple[str, ...]]
"""A metric, and a value for each of its labels."""
Samples = Iterable[tuple[Series, float]]
Measure = Callable[[], Awaitable[Samples]]

COMMITS = Metric("ganger_commits_total", "Synced commits.")
COMMIT_SECONDS = Metric("ganger_commit_seconds_total", "Time spent in commits.")
FAILED_COMMITS = Metric("ganger_failed_commits_total", "Times that it went back to its disk.")
STREAMS = Metric("ganger_streams", "Open streams that carry state.", ("kind",))
CALLS = Metric("ganger_calls_total", "Calls with a good token, as they come in.", ("method",))
REFUSALS = Metric("ganger_refused_calls_total", "Calls that ended in an error.", ("reason",))
