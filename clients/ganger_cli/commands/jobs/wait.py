"""`ganger wait`."""

import contextlib
from typing import Annotated

import typer

from ganger.errors import GangerError
from ganger_cli import options
from ganger_cli.output import JsonFlag, print_json

_KEEP_SECONDS = 6


def wait(
    names: options.JobNames,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="SECONDS", help="Give up after this long, such as 90 or 2h."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Wait for jobs to end. Exits 0 if all succeeded, 1 if not, and 124 on a timeout."""
    import asyncio

    raise typer.Exit(asyncio.run(_wait(names, options.duration(timeout), as_json)))


async def _wait(names: list[str], timeout: float | None, as_json: bool) -> int:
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
