"""`ganger usage`: who has used the cluster, who has waited, and what work was lost."""

from typing import Annotated

import typer

from ganger.errors import GangerError, Reason
from ganger_cli import completion, periods
from ganger_cli.output import JsonFlag, print_json, show

GROUPINGS = ("queue", "user")


def usage(
    since: periods.Since = None,
    until: periods.Until = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="queue|user", help="A row for each queue, or each user.", show_default="both"
        ),
    ] = None,
    queue: Annotated[
        str,
        typer.Option(
            "--queue",
            "-q",
            help="Only this queue, and those below it.",
            autocompletion=completion.queues,
        ),
    ] = "",
    user: Annotated[str, typer.Option("--user", "-u", help="Only this user.")] = "",
    as_json: JsonFlag = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV instead of text.")] = False,
) -> None:
    """Show GPU-hours, waits and lost work, by queue and user."""
    from ganger import Client
    from ganger_cli.views import usage as usage_views

    if as_json and as_csv:
        raise GangerError(Reason.INVALID_ARGUMENT, "give --json or --csv, not both")
    keys, (start, end) = _keys(by or [",".join(GROUPINGS)]), periods.read_period(since, until)
    with Client() as client:
        found = client.usage(start, end, queue=queue, user=user)
    periods.warn_of_gap(found.start_time, found.kept_from_time)
    if as_json:
        print_json(usage_views.as_json(found, keys))
    elif as_csv:
        usage_views.print_csv(found, keys)
    elif found.entries:
        usage_views.print_usage(found, keys)
    else:
        whose = f" of user {user}" if user else ""
        whose += f" in a queue called {queue}" if queue else ""
        show(f"No jobs{whose} from {periods.describe_period(found.start_time, found.end_time)}.")


def _keys(given: list[str]) -> list[str]:
    keys = [key.strip().lower() for each in given for key in each.split(",")]
    if not set(keys) <= set(GROUPINGS):
        message = f"--by takes queue, user or queue,user, not {','.join(given)[:80]!r}"
        raise GangerError(Reason.INVALID_ARGUMENT, message)
    return list(dict.fromkeys(keys))
