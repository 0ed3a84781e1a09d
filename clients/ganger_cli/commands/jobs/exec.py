"""`ganger exec`."""

from typing import Annotated

import typer

from ganger_cli import options


def exec_replica(
    name: options.JobName,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="What to run.")],
    replica: options.Replica = "",
) -> None:
    """Run a command inside a running replica, and exit with its code.

    From a terminal it gets a terminal, so `ganger exec NAME -- bash` is a shell.
    """
    import asyncio

    from ganger.attach import attach
    from ganger.client import AsyncClient

    async def run() -> int:
        async with AsyncClient() as client:
            return await attach(client, name, command, replica=replica)

    raise typer.Exit(asyncio.run(run()))
