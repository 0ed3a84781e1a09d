"""What `ganger` itself takes, before any subcommand."""

from typing import Annotated

import typer

from ganger_cli.output import show


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        show(f"ganger {version('ganger')}")
        raise typer.Exit


def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Share machines between teams that train models."""
