"""Names from the cluster, for the shell's Tab key. With no answer in time there are none."""

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from ganger.client import AsyncClient

PATIENCE_SECONDS = 1.0
MAX_JOBS = 1000
_UNFINISHED = ("PENDING", "RUNNING", "RESTARTING")
_STATES_BY_COMMAND = {"resume": ("SUSPENDED",), "suspend": _UNFINISHED, "exec": ("RUNNING",)}
_PLAIN_WORD = r"[\w./@+-]+"
"""Shells expand and even evaluate what they are offered, and other people chose these names."""


def jobs(context: typer.Context, incomplete: str) -> list[str]:
    async def fetch(client: "AsyncClient") -> list[str]:
        from ganger.v1.job_pb2 import JobState

        wanted = _STATES_BY_COMMAND.get(context.info_name or "", ())
        states = [JobState.Value(f"JOB_STATE_{state}") for state in wanted]
        found = await client.list_jobs(states=states, limit=MAX_JOBS)
        return [f"{job.namespace}/{job.name}" if "/" in incomplete else job.name for job in found]

    return _names(fetch)


def queues(incomplete: str) -> list[str]:
    """The leaves: by path once that has been begun, and otherwise by short name."""

    async def fetch(client: "AsyncClient") -> list[str]:
        paths = [queue.path for queue in await client.list_queues() if queue.leaf]
        short = [path.rpartition(".")[2] for path in paths]
        return [
            name if short.count(name) == 1 and name.startswith(incomplete) else path
            for name, path in zip(short, paths, strict=True)
        ]

    return _names(fetch)


def nodes() -> list[str]:
    async def fetch(client: "AsyncClient") -> list[str]:
        return [node.name for node in await client.list_nodes()]

    return _names(fetch)


def _names(fetch: Callable[["AsyncClient"], Awaitable[list[str]]]) -> list[str]:
    from dataclasses import replace

    from ganger.config import ClientConfig
    from ganger.errors import GangerError

    async def ask(config: ClientConfig) -> list[str]:
        from ganger.client import AsyncClient

        async with AsyncClient(replace(config, retries=0)) as client:
            return await asyncio.wait_for(fetch(client), PATIENCE_SECONDS)

    try:
        config = ClientConfig.load()
        import asyncio

        names = asyncio.run(ask(config))
    except (GangerError, TimeoutError):
        return []
    return [name for name in dict.fromkeys(names) if re.fullmatch(_PLAIN_WORD, name)]
