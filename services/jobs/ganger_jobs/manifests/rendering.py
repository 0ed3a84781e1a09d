"""A job as Kubeflow would run it: Kubernetes host names, and the manifest's own ports."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ganger_jobs.frameworks import Framework, framework_of
from ganger_jobs.frameworks.mpi import MpiCommand
from ganger_jobs.frameworks.mpi.launcher import SLEEP
from ganger_jobs.frameworks.network import Network, Placement
from ganger_jobs.model.spec import NAME_SUFFIX_LENGTH, Container, JobSpec, Origin, ReplicaId
from ganger_jobs.pods.expansion import expand


def render_job(spec: JobSpec, document: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Ready for JSON, and with no secrets. `document` is the manifest, for what it has written."""
    spec = spec.named(spec.name or spec.generate_name + "x" * NAME_SUFFIX_LENGTH)
    framework = framework_of(spec)
    network = Network(spec, framework.host_name, placements={})
    rewrites = _Rewrites(framework, document or {})
    replicas = [
        {
            "name": framework.replica_name(replica),
            "type": replica.type,
            "index": replica.index,
            "port": group.manifest_port,
            "restart_policy": group.restart_policy.value,
            "resources": dict(sorted(group.resources.items())),
            "command": list(group.pod.containers[0].command),
            "env": (injected := dict(sorted(framework.variables(replica, network).items()))),
            "rewrites": [*rewrites.of(replica, injected)],
        }
        for group in spec.groups
        for replica in group.replicas
    ]
    return {
        "kind": spec.kind,
        "name": spec.name,
        "namespace": spec.namespace,
        "queue": spec.queue,
        "priority": spec.priority,
        "minimum": spec.minimum,
        "replicas": replicas,
    }


class _Placeholders(Network):
    """A network on plain hosts, with words for the addresses and ports that are yet to come."""

    def endpoint(self, replica: ReplicaId, *, qualified: bool = False) -> str:
        granted = self.placements[replica].ports
        return f"{self.host(replica)}:{'<its granted port>' if granted else self.port(replica)}"


class _Rewrites:
    """Where a replica on a plain host gets another command or variable than the manifest says."""

    def __init__(self, framework: Framework, document: Mapping[str, Any]) -> None:
        self._framework, spec = framework, framework.spec
        self._groups = document.get("spec", {}).get(framework.specs_field) or {}
        placements = {
            replica: Placement(
                "", f"<address of {framework.replica_name(replica)}>", (0,) * group.ports
            )
            for group in spec.groups
            for replica in group.replicas
        }
        self._network = _Placeholders(spec, framework.host_name, placements)

    def of(self, replica: ReplicaId, injected: Mapping[str, str]) -> Iterator[dict[str, str]]:
        pod = self._framework.spec.group(replica.type).pod
        for container in pod.init_containers + pod.containers:
            gets_all = container is pod.containers[0] or (
                self._framework.injects_into_all_containers and container in pod.containers
            )
            for what, old, new in self._in(replica, container, injected if gets_all else {}):
                yield {"container": container.name, "of": what, "from": old, "to": new}

    def _in(
        self, replica: ReplicaId, container: Container, injected: Mapping[str, str]
    ) -> Iterator[tuple[str, str, str]]:
        """A value from a secret or a config map is never shown, nor put for a `$(NAME)`."""
        framework, names = self._framework, self._framework.host_names
        name = framework.replica_name(replica)
        env: dict[str, str] = {}
        for variable in container.env:
            if variable.origin is Origin.TEMPLATE:
                env[variable.name] = expand(variable.value, env)
            elif (variable.origin, variable.value) == (Origin.FIELD, "metadata.name"):
                env[variable.name] = name
        for key, value in env.items():
            env[key] = injected.get(key, names.resolve(key, value, self._network))
            if env[key] != value:
                yield key, value, env[key]
        env |= {"GANGER_JOB": framework.spec.name, "GANGER_REPLICA": name}
        expanded = [expand(word, env) for word in container.command]
        command: Sequence[str] = names.resolve_command(expanded, self._network)
        is_main = container is framework.spec.group(replica.type).pod.containers[0]
        if is_main and isinstance(framework, MpiCommand) and framework.serves(replica):
            command = SLEEP
        written = self._written(replica, container)
        if [*command] != expanded or written != [*container.command]:
            yield "command", shlex.join(written), shlex.join(command)

    def _written(self, replica: ReplicaId, container: Container) -> list[str]:
        """The container's command in the manifest, if that has one."""
        pod = self._groups.get(replica.type, {}).get("template", {}).get("spec", {})
        for each in pod.get("containers") or ():
            if each.get("name", container.name) == container.name and each.get("command"):
                return [*map(str, [*each["command"], *(each.get("args") or ())])]
        return [*container.command]
