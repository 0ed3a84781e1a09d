"""`ganger submit`."""

from ganger_cli import options
from ganger_cli.output import JsonFlag, print_json, show, warn
from ganger_cli.submit import inputs


def submit(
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
    dry_run: options.DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Submit a command, or all the jobs in the files or none. Returns once they are on disk."""
    from ganger import Client, as_manifest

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
    manifests = inputs.manifests("submit", arguments, flags)
    variables = options.variables(env)
    limit = options.long_duration("--time", time_limit, "minutes")
    with Client() as client:
        answer = client.submit(
            *manifests,
            queue=queue,
            priority=priority,
            env=variables,
            time_limit=limit,
            grace=options.duration(grace),
            replace=replace,
            dry_run=dry_run,
        )
    warn(answer.warnings)
    if as_json:
        print_json([as_manifest(job) for job in answer.jobs])
        return
    for job in answer.jobs:
        show(f"{job.name} {'would be ' * dry_run}submitted to {job.queue or 'the cluster'}")
