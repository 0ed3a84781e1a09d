"""`ganger cp`."""

import signal
import sys
from typing import Annotated

import typer

from ganger.errors import invalid
from ganger.system.printable import printable
from ganger.units import format_bytes
from ganger_cli import options


def cp(
    source: Annotated[
        str,
        typer.Argument(
            metavar="NAME:PATH", help="A relative PATH starts in the job's working directory."
        ),
    ],
    destination: Annotated[str, typer.Argument(metavar="DEST", help="A path on this machine.")],
    replica: options.Replica = "",
    attempt: Annotated[
        int | None, typer.Option(min=0, max=2**31, help="One attempt, counted from 0.")
    ] = None,
) -> None:
    """Fetch a file or a folder from a running or finished job."""
    from ganger.blocking import Client

    name, colon, path = source.partition(":")
    if not (name and colon):
        message = f"{source!r} is not NAME:PATH, as in train:model.pt"
        raise invalid(f"{message}. Files are copied only from a job; --workdir sends them to one")
    # So that the hidden folder is removed, as it is after Ctrl-C.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda got, _: sys.exit(128 + got))
    if destination == "-":
        raise invalid("cp does not write to standard output: give a path, or ./- for that name")
    with Client() as client:
        copied = client.copy(name, path or ".", destination, replica=replica, attempt=attempt)
    for warning in copied.warnings:
        sys.stderr.write(f"warning: {printable(warning)}\n")
    files = f"{copied.files:,} file{'' if copied.files == 1 else 's'}"
    typer.echo(f"copied {files}, {format_bytes(copied.size)}, to {printable(str(copied.path))}")
