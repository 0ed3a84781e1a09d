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

_SWITCH = "GANGER_MPIRUN"


def with_mpi(
    kind: type[Framework], spec: JobSpec, fleet: Fleet, groups: Mapping[str, Fields]
) -> JobSpec:
    if kind.kind == MpiCommand.kind:
        return _as_mpi_command(spec, groups["Worker"])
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


def _as_mpi_command(spec: JobSpec, fields: Fields) -> JobSpec:
    (group,) = spec.groups
    main, *others = group.pod.containers
    said = {variable.name: variable.value.strip() for variable in main.env}.get(_SWITCH, "")
    if said not in ("", "0", "1"):
        raise fields.error(f"{_SWITCH} must be 0 or 1, not {said!r:.40}")
    once = said == "1" if said else runs_mpirun(main.command, main.scripts)
    if once is None and group.count > 1:
        fields.obstacle(
            f"its script may or may not run mpirun: give `--env {_SWITCH}=1` if it will, to run it "
            f"once over all replicas, or `--env {_SWITCH}=0` to run it in each"
        )
    if once is False:
        return spec
    main = replace(main, command=without_passing_all(main.command))
    group = replace(group, pod=replace(group.pod, containers=(main, *others)))
    return replace(spec, groups=(group,), settings=MpiCommand.marked(spec.settings))
