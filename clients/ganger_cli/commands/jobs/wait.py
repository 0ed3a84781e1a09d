"""`ganger wait`."""

import contextlib
from typing import TYPE_CHECKING, Annotated

import typer

from ganger.errors import GangerError, Reason
from ganger_cli import options
from ganger_cli.output import JsonFlag, print_json
from ganger_cli.selection import Selection

if TYPE_CHECKING:
    from ganger.v1.job_pb2 import Job

_KEEP_SECONDS = 6


@options.with_flag_groups
def wait(
    jobs: Selection,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="SECONDS", help="Give up after this long, such as 90 or 2h."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Wait for jobs to end. Exits 0 if all succeeded, 1 if not, and 124 on a timeout."""
    import asyncio

    jobs.check()
    seconds = options.duration(timeout)
    raise typer.Exit(asyncio.run(_wait(jobs.names or _matches(jobs), seconds, as_json)))


def _matches(selection: Selection) -> list["Job"]:
    from ganger import Client

    with Client() as client:
        if jobs := selection.matches(client):
            return jobs
    # Exit code 0 would tell a script that all had succeeded.
    raise GangerError(Reason.NOT_FOUND, selection.none_match())


async def _wait(names: "list[str] | list[Job]", timeout: float | None, as_json: bool) -> int:
    import asyncio

    from ganger.client import AsyncClient
    from ganger.jobs.status import as_manifest
    from ganger_cli.submit.follow import report_ends, show_waiting

    async with AsyncClient() as client:
        waiting = asyncio.create_task(show_waiting(client, names))
        try:
            jobs = await client.wait_all(names, timeout)
        finally:
            waiting.cancel()
        # The jobs have ended, whatever comes of this.
        with contextlib.suppress(GangerError, TimeoutError):
            await asyncio.wait_for(client.keep_logs(jobs), _KEEP_SECONDS)
    if as_json:
        print_json([as_manifest(job) for job in jobs])
    return report_ends(jobs)
