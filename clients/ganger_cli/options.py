"""Arguments and options that several commands share."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from ganger.errors import GangerError, Reason
from ganger.system.files import manifests_in
from ganger.units import parse_duration, parse_long_duration
from ganger_cli import completion


def _within_32_bits(number: int | None) -> int | None:
    """As `min` and `max`, it would take up a third of the help's width."""
    if number is not None and not -(2**31) <= number < 2**31:
        raise typer.BadParameter(f"it must be from {-(2**31):,} to {2**31 - 1:,}")
    return number


JobName = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="A job: NAME or NAMESPACE/NAME.", autocompletion=completion.jobs
    ),
]
JobNames = Annotated[
    list[str],
    typer.Argument(
        metavar="NAME...", help="Jobs: NAME or NAMESPACE/NAME.", autocompletion=completion.jobs
    ),
]
Queue = Annotated[
    str,
    typer.Option(
        "--queue", "-q", help="The queue, over the manifest's.", autocompletion=completion.queues
    ),
]
QueueFilter = Annotated[
    str, typer.Option("--queue", "-q", help="Only this queue's.", autocompletion=completion.queues)
]
NodeName = Annotated[str, typer.Argument(metavar="NODE", autocompletion=completion.nodes)]
NodeNames = Annotated[
    list[str],
    typer.Argument(metavar="NODE...", help="One node or several.", autocompletion=completion.nodes),
]
Priority = Annotated[
    int | None,
    typer.Option(metavar="N", help="Larger goes first in its queue.", callback=_within_32_bits),
]
Env = Annotated[
    list[str] | None,
    typer.Option(
        "--env", "-e", metavar="NAME[=VALUE]", help="Set a variable; with no value, pass yours on."
    ),
]
TimeLimit = Annotated[
    str | None,
    typer.Option(
        "--time", metavar="DURATION", help="The longest it may run, such as 2h. Helps it backfill."
    ),
]
Grace = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="The time it needs to save when stopped, such as 2m."),
]
Output = Annotated[
    str | None,
    typer.Option(
        metavar="PATH",
        help="Also append the log to this file on the hosts. %x is the job, %r the replica.",
    ),
]
Chdir = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="The folder on the hosts to start in, unless a manifest or an image names one.",
        show_default="this one",
    ),
]
Workdir = Annotated[
    str | None,
    typer.Option(
        metavar="DIR", help="Send this folder, less what git ignores, and run in a copy of it."
    ),
]
Replace = Annotated[bool, typer.Option("--replace", help="Delete a job of the same name first.")]
Replica = Annotated[str, typer.Option("--replica", "-r", help="One replica, such as worker-0.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check everything, and change nothing.")]


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is a dataclass, so commands can share flags."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in own.items()
        for each in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]

    @wraps(command)
    def grouped(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{each.name: values.pop(each.name) for each in fields(group)})
        command(**values)

    vars(grouped)["__signature__"] = inspect.Signature(flat)
    grouped.__annotations__ = {each.name: each.annotation for each in flat}
    return grouped


def file_or_stdin(name: Path | str) -> Path:
    return Path("/dev/stdin" if str(name) == "-" else name)


def manifest_paths(names: Iterable[Path | str]) -> list[Path]:
    """A folder stands for the manifests in it."""
    paths = []
    for name in names:
        if name == "":  # As a path it would be the working directory.
            raise GangerError(Reason.INVALID_ARGUMENT, "the name of a manifest is empty")
        path = file_or_stdin(name)
        paths += manifests_in(path) if path.is_dir() else [path]
    return paths


def duration(text: str | None) -> float | None:
    return None if text is None else parse_duration(text)


def long_duration(flag: str, text: str | None, likely_unit: str) -> float | None:
    """For a flag whose bare number other programs read in a larger unit than seconds."""
    try:
        return None if text is None else parse_long_duration(text, likely_unit)
    except GangerError as error:
        raise GangerError(error.reason, f"{flag} {error.message}") from None


def variables(entries: Iterable[str] | None) -> dict[str, str]:
    found = {}
    for entry in entries or ():
        name, equals, value = entry.partition("=")
        if not name or not (equals or name in os.environ):
            message = f"--env {entry}: write NAME=VALUE, or name a variable that you have set"
            raise GangerError(Reason.INVALID_ARGUMENT, message)
        found[name] = value if equals else os.environ[name]
    return found
