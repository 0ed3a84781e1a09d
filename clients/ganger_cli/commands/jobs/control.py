"""`ganger cancel`, `delete`, `suspend` and `resume`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ganger.errors import GangerError, Reason
from ganger_cli import options
from ganger_cli.output import show

if TYPE_CHECKING:
    from ganger import Client
    from ganger.jobs.references import JobName

Force = Annotated[bool, typer.Option("--force", help="Kill at once, with no grace period.")]


def cancel(names: options.JobNames, force: Force = False) -> None:
    """Stop jobs, and keep their records and logs."""
    from ganger.jobs.status import cancelled, state_name

    for client, job in _each(names, stopping=force):
        ended = client.cancel(job, force=force)
        how = "cancelled" if cancelled(ended) else f"is {state_name(ended)} already"
        show(f"{ended.name} {how}")


def delete(names: options.JobNames, force: Force = False) -> None:
    """Stop jobs, and forget them and their logs."""
    for client, job in _each(names, stopping=force):
        show(f"{client.delete(job, force=force).name} deleted")


def suspend(names: options.JobNames) -> None:
    """Stop jobs' replicas and free their room, until they are resumed."""
    for client, job in _each(names):
        show(f"{client.suspend(job).name} suspended")


def resume(names: options.JobNames) -> None:
    """Put suspended jobs back in their queues."""
    for client, job in _each(names):
        show(f"{client.resume(job).name} resumed")


def _each(names: list[str], *, stopping: bool = False) -> Iterator[tuple["Client", "JobName"]]:
    """All are looked up first, so that one misspelt name changes nothing.

    With `stopping`, a name may be that of a deleted job, which only the change itself can find.
    """
    from ganger import Client

    with Client() as client:
        unknown: list[JobName] = []
        jobs: dict[str, JobName] = {}
        for name in dict.fromkeys(names):
            try:
                job = client.get(name)
                jobs[job.uid] = job
            except GangerError as error:
                if not stopping or error.reason is not Reason.NOT_FOUND:
                    raise
                unknown.append(name)
        yield from ((client, each) for each in [*unknown, *jobs.values()])
