"""`ganger logs`."""

from typing import Annotated

import typer

from ganger_cli import options

EXIT_UNREACHABLE = 3


def logs(
    name: options.JobName,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    replica: options.Replica = "",
    attempt: Annotated[
        int | None, typer.Option(min=0, max=2**31, help="One attempt, counted from 0.")
    ] = None,
    tail: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only each replica's last N lines.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON for each line of output.")
    ] = False,
) -> None:
    """Print a job's output, from every attempt of every replica."""
    import asyncio

    from ganger.client import AsyncClient
    from ganger_cli.submit.follow import print_log_records, print_logs

    async def show() -> bool:
        async with AsyncClient() as client:
            job = await client.get(name)
            pieces = client.logs(job, replica=replica, attempt=attempt, follow=follow, tail=tail)
            if as_json:
                return await print_log_records(pieces)
            alone = (replica or len(job.replicas) == 1) and not job.HasField("array")
            return await print_logs(pieces, None if alone else "")

    if not asyncio.run(show()):
        raise typer.Exit(EXIT_UNREACHABLE)
