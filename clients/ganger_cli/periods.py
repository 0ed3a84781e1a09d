"""The period that `--since` and `--until` name."""

import time
from typing import Annotated

import typer

from ganger.errors import GangerError, Reason
from ganger.units import parse_moment
from ganger_cli.output import warn

DEFAULT_SINCE = "7d"

Since = Annotated[
    str | None,
    typer.Option(
        metavar="WHEN",
        help="How long ago, as in 30d, or a local date or time, as in 2025-03-01 or "
        "'2025-03-01 09:30'.",
        show_default=DEFAULT_SINCE,
    ),
]
Until = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="As --since. A date means its start.", show_default="now"),
]


def read_period(since: str | None, until: str | None) -> tuple[float, float | None]:
    """Unix times. An end of None is now, by the cluster's clock."""
    now, since = time.time(), DEFAULT_SINCE if since is None else since
    start = parse_moment("--since", since, now)
    end = now if until is None else min(parse_moment("--until", until, now), now)
    if start >= end:
        later = "now" if end == now else f"--until, which is {local_time(end)}"
        message = f"--since {since} is {local_time(start)}, and must be before {later}"
        raise GangerError(Reason.INVALID_ARGUMENT, message)
    return start, None if end == now else end


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def describe_period(start: float, end: float) -> str:
    return f"{local_time(start)} to {local_time(end)} {time.strftime('%Z', time.localtime(end))}"


def warn_of_gap(start: float, kept_from: float) -> None:
    if start < kept_from:
        warn([f"the history lacks work that ended before {local_time(kept_from)}"])
