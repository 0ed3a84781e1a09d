"""What must be settled about MPI on plain hosts once a job's scripts are known."""

from collections.abc import Mapping
from dataclasses import replace

from ganger.runtimes import MOUNTS_LABEL
from ganger_jobs.documents.fields import Fields
from ganger_jobs.frameworks import Framework
from ganger_jobs.frameworks.mpi import Mpi, MpiCommand
from ganger_jobs.frameworks.mpi.launcher import without_passing_all
from ganger_jobs.model.fleet import Fleet
from ganger_jobs.model.spec import JobSpec, ReplicaGroup
from ganger_jobs.pods.shell.commands import runs_mpirun


def with_mpi(
    kind: type[Framework], spec: JobSpec, fleet: Fleet, groups: Mapping[str, Fields]
) -> JobSpec:
    if kind.kind == MpiCommand.kind:
        return _as_mpi_command(spec)
    if not issubclass(kind, Mpi):
        return spec

    def on_hosts_that_mount(group: ReplicaGroup) -> ReplicaGroup:
        if not kind.sets_ssh_up(group):
            return group
        if not fleet.can_mount:
            groups[group.type].obstacle(
                "sets up ssh, which would change the host's own, since the hosts here cannot make "
                "mount namespaces: remove those steps, since workers are reached without them"
            )
        return replace(group, selector=group.selector | {MOUNTS_LABEL: ("yes",)})

    return replace(spec, groups=tuple(map(on_hosts_that_mount, spec.groups)))


def _as_mpi_command(spec: JobSpec) -> JobSpec:
    (group,) = spec.groups
    main, *others = group.pod.containers
    if not runs_mpirun(main.command, main.scripts):
        return spec
    main = replace(main, command=without_passing_all(main.command))
    group = replace(group, pod=replace(group.pod, containers=(main, *others)))
    return replace(spec, groups=(group,), settings=MpiCommand.marked(spec.settings))
