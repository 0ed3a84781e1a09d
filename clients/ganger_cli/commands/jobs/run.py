"""`ganger run`: submit, stream the logs and wait."""

from pathlib import Path
from typing import Annotated

import typer

from ganger_cli import options
from ganger_cli.submit import inputs


@options.with_flag_groups
def run(
    arguments: inputs.Arguments,
    command_flags: inputs.CommandFlags,
    flags: inputs.SubmitFlags,
    site: Annotated[Path | None, typer.Option(help="A site file for the local cluster.")] = None,
) -> None:
    """Run manifests or a command, stream the output, and wait. Ctrl-C cancels the job.

    If the terminal or the reader of the output goes away, the job runs on.

    With no cluster configured, it starts a local one that fits the job, and stops it after.
    """
    import asyncio

    from ganger_cli.submit.foreground import run_to_the_end

    files = inputs.manifests("run", arguments, command_flags)
    raise typer.Exit(asyncio.run(run_to_the_end(files, flags.keywords(), site)))
