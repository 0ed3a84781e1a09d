"""The flags that label jobs, and those that choose many jobs for one command."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ganger.errors import GangerError, Reason, invalid
from ganger_cli import completion
from ganger_cli.output import show

if TYPE_CHECKING:
    from ganger import Client
    from ganger.jobs.references import JobName
    from ganger.v1.job_pb2 import Job

EXIT_REFUSED = 2
_OF_THE_CLUSTER = (Reason.UNREACHABLE, Reason.BAD_TOKEN, Reason.STORAGE_FAILED)
"""What would befall every other job too."""


class State(StrEnum):
    PENDING = auto()
    RUNNING = auto()
    RESTARTING = auto()
    SUSPENDED = auto()
    SUCCEEDED = auto()
    FAILED = auto()


UNFINISHED = (State.PENDING, State.RUNNING, State.RESTARTING, State.SUSPENDED)
FINISHED = (State.SUCCEEDED, State.FAILED)


def _flag(*names: str, **rules: Any) -> Any:
    return typer.Option(*names, rich_help_panel="To select jobs", **rules)


Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="A label to select it by, with -l."),
]
Names = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[NAME...]", help="Jobs: NAME or NAMESPACE/NAME.", autocompletion=completion.jobs
    ),
]
Selectors = Annotated[
    list[str] | None,
    _flag("--selector", "-l", metavar="LABELS", help="Such as sweep=lr or 'seed in (1,2)'."),
]
States = Annotated[
    list[State] | None,
    _flag("--state", metavar="STATE", case_sensitive=False, help="Such as pending or failed."),
]


def labels(entries: Iterable[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in (entry for given in entries or () for entry in given.split(",")):
        key, equals, value = map(str.strip, entry.partition("="))
        if not (key and equals):
            raise invalid(f"--label: {entry!r} is not KEY=VALUE, as in sweep=lr")
        if found.setdefault(key, value) != value:
            raise invalid(f"--label: {key} cannot be both {found[key]} and {value}")
    return found


def selector(selectors: list[str] | None) -> str | None:
    """A job must meet them all."""
    return ",".join(selectors) if selectors else None


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Jobs by name, or else by label, state and owner."""

    names: Names = None
    selectors: Selectors = None
    states: States = None
    user: Annotated[str | None, _flag("--user", help="This user's, in place of yours.")] = None
    all_users: Annotated[bool, _flag("--all-users", help="Every user's, not only yours.")] = False

    def check(self) -> None:
        filtered = bool(self.selectors or self.states or self.user is not None)
        if self.names and (filtered or self.all_users):
            raise invalid("give names, or select with -l, --state and --user, but not both")
        if not (self.names or filtered):
            raise invalid("name the jobs, or select them with -l, --state or --user")
        if self.user is not None and self.all_users:
            raise invalid("give --user or --all-users, not both")
        if self.user is not None and not self.user.strip():
            raise invalid("--user is empty")

    def matches(
        self, client: "Client", usual: Iterable[State] = (), *, earlier_runs: bool = False
    ) -> list["Job"]:
        """Oldest first. `usual` has the states to take if none is given."""
        from ganger.jobs.status import RUN_MARK

        user = "" if self.all_users else (self.user or client.own_token().user).strip()
        states = [state.name.capitalize() for state in self.states or usual]
        jobs = client.list_jobs(user=user, states=states, selector=selector(self.selectors))
        return [job for job in reversed(jobs) if earlier_runs or RUN_MARK not in job.name]

    def none_match(self) -> str:
        whose = "" if self.all_users else f" of {self.user or 'yours'}"
        return f"no job{whose} matches"

    def change(
        self,
        act: Callable[["Client", "JobName"], str],
        usual: Iterable[State] = (),
        *,
        earlier_runs: bool = False,
        stopping: bool = False,
        order: Callable[[Sequence["Job"]], list["Job"]] = list,
    ) -> None:
        """Act on each job, and print what `act` returns. A refusal stops none of the others."""
        from ganger import Client

        self.check()
        refused = False
        with Client() as client:
            if self.names:
                unknown, found = _named(client, self.names, stopping=stopping)
            else:
                unknown, found = [], self.matches(client, usual, earlier_runs=earlier_runs)
            jobs: list[JobName] = [*unknown, *order(found)]
            if not jobs:
                show(f"{self.none_match()}, so nothing has changed", stderr=True)
            for job in jobs:
                try:
                    show(act(client, job))
                except GangerError as error:
                    misspelt = isinstance(job, str) and error.reason is Reason.NOT_FOUND
                    if misspelt or error.reason in _OF_THE_CLUSTER:
                        raise
                    show(f"error: {error.message}", stderr=True)
                    refused = True
        if refused:
            raise typer.Exit(EXIT_REFUSED)


def _named(client: "Client", names: list[str], *, stopping: bool) -> tuple[list[str], list["Job"]]:
    """All are looked up first, so that one misspelt name changes nothing.

    With `stopping`, a name may be that of a deleted job, which only the change itself can find.
    """
    unknown: list[str] = []
    jobs: dict[str, Job] = {}
    for name in dict.fromkeys(names):
        try:
            job = client.get(name)
            jobs[job.uid] = job
        except GangerError as error:
            if not stopping or error.reason is not Reason.NOT_FOUND:
                raise
            unknown.append(name)
    return unknown, [*jobs.values()]
