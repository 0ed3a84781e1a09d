"""`ganger login`: turn an invitation into this user's configuration."""

import os
from typing import Annotated

import typer

from ganger.errors import GangerError, Reason
from ganger_cli.output import show, warn


def login(
    invitation: Annotated[
        str,
        typer.Argument(
            metavar="[INVITATION|@FILE]",
            help="By default it is read from standard input, where other users cannot see it.",
            show_default=False,
        ),
    ] = "-",
    retries: Annotated[
        int | None,
        typer.Option(min=0, help="How often to try again while a service is away."),
    ] = None,
    retry_interval: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The pause between tries.")
    ] = None,
) -> None:
    """Check an invitation with its cluster, and write ~/.config/ganger/client.toml."""
    from dataclasses import replace

    from ganger.blocking import Client
    from ganger.config import default_path
    from ganger.system.files import writing
    from ganger.units import parse_duration
    from ganger_cli.admin.invitation_input import take_invitation
    from ganger_cli.commands.setup.tokens import day

    config, path = take_invitation(invitation), default_path()
    if retries is not None:
        config = replace(config, retries=retries)
    if retry_interval is not None:
        config = replace(config, retry_interval_seconds=parse_duration(retry_interval))
    try:
        with Client(config) as client:
            token = client.own_token()
    except GangerError as error:
        if error.reason is not Reason.FORBIDDEN:
            raise
        message = "this invitation is for a host, not a person: give it to `ganger agent --join`"
        raise GangerError(error.reason, message) from None
    with writing(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        config.save(path)
    show(f"Logged in as {token.user} ({token.role}) until {day(token.expire_time)}; wrote {path}")
    if os.environ.get("GANGER_CONFIG"):
        warn(["GANGER_CONFIG is set, and is read instead until you unset it"])
