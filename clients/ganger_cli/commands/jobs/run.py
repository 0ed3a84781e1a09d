"""`ganger run`: submit, stream the logs and wait."""

from pathlib import Path
from typing import Annotated

import typer

from ganger_cli import options
from ganger_cli.submit import inputs


def run(
    arguments: inputs.Arguments,
    replicas: inputs.Replicas = None,
    gpus: inputs.Gpus = None,
    cpus: inputs.Cpus = None,
    memory: inputs.Memory = None,
    resources: inputs.Resources = None,
    retries: inputs.Retries = None,
    name: inputs.Name = None,
    partition: inputs.Partition = None,
    node_selector: inputs.NodeSelector = None,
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

    from ganger_cli.submit.foreground import Submission, run_to_the_end

    flags = inputs.CommandFlags(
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
    files = inputs.manifests("run", arguments, flags)
    variables = options.variables(env)
    limit = options.long_duration("--time", time_limit, "minutes")
    work = Submission(files, queue, priority, variables, limit, options.duration(grace), replace)
    raise typer.Exit(asyncio.run(run_to_the_end(work, site)))
