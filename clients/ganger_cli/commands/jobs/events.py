"""`ganger events`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ganger_cli import completion
from ganger_cli.output import JsonFlag, print_json, print_table
from ganger_cli.views.watching import GrowingTable

if TYPE_CHECKING:
    from ganger.v1.job_pb2 import Event
    from ganger.v1.jobs_pb2 import JobEvent

_LATEST = 100


def events(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="A job: NAME or NAMESPACE/NAME. With none, all whose events you may read.",
            autocompletion=completion.jobs,
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing new ones; JSON comes as lines.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=10_000, help=f"Only the latest so many; {_LATEST} with no NAME."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what has happened to a job, or in the whole cluster, oldest first."""
    from ganger import Client

    columns = ["time", *(["job", "user"] if name is None else []), "reason", "replica", "message"]
    headings = [column.upper() for column in columns]
    with Client() as client:
        if name is None:
            rows = map(_with_job, client.watch_events(limit=limit or _LATEST, follow=follow))
        elif follow:
            rows = map(_row, (each.event for each in client.watch_events(name, limit=limit)))
        else:
            rows = map(_row, client.events(name)[-(limit or 0) :])
        if not follow:
            if as_json:
                print_json(list(rows))
            else:
                print_table(headings, ([row[column] for column in columns] for row in rows))
            return
        table = GrowingTable(headings, {"JOB": 16, "USER": 8, "REASON": 11, "REPLICA": 16})
        for row in rows:
            if as_json:
                print_json(row, indent=None)
                sys.stdout.flush()
            else:
                table.add([[row[column] for column in columns]])


def _row(event: "Event") -> dict[str, str]:
    from ganger.jobs.status import timestamp

    time = timestamp(event.event_time)
    return {
        "time": time,
        "reason": event.reason,
        "replica": event.replica,
        "message": event.message,
    }


def _with_job(told: "JobEvent") -> dict[str, str]:
    name = f"{told.job.namespace}/{told.job.name}".removeprefix("default/")
    return _row(told.event) | {"job": name, "uid": told.job.uid, "user": told.user}
