"""`ganger run`: submit, stream the logs and wait."""

from pathlib import Path
from typing import Annotated

import typer

from ganger_cli import options, submission


def run(
    arguments: submission.Arguments,
    replicas: submission.Replicas = None,
    gpus: submission.Gpus = None,
    cpus: submission.Cpus = None,
    memory: submission.Memory = None,
    resources: submission.Resources = None,
    retries: submission.Retries = None,
    name: submission.Name = None,
    partition: submission.Partition = None,
    node_selector: submission.NodeSelector = None,
    queue: options.Queue = "",
    priority: options.Priority = None,
    env: options.Env = None,
    time_limit: options.TimeLimit = None,
    grace: options.Grace = None,
    replace: options.Replace = False,
    site: Annotated[Path | None, typer.Option(help="A site file for the local cluster.")] = None,
) -> None:
    """Run manifests or a command, stream the output, and wait. Ctrl-C cancels the job.

    If the terminal or the reader of the output goes away, the job runs on.

    With no cluster configured, it starts a local one that fits the job, and stops it after.
    """
    import asyncio

    from ganger_cli.foreground import Submission, run_to_the_end

    flags = submission.CommandFlags(
        replicas=replicas,
        gpus=gpus,
        cpus=cpus,
        memory=memory,
        resources=resources,
        retries=retries,
        name=name,
        partition=partition,
        node_selector=node_selector,
    )
    files = submission.manifests("run", arguments, flags)
    variables = options.variables(env)
    limit = options.long_duration("--time", time_limit, "minutes")
    work = Submission(files, queue, priority, variables, limit, options.duration(grace), replace)
    raise typer.Exit(asyncio.run(run_to_the_end(work, site)))
