"""A job as Kubeflow would run it: Kubernetes host names, and the manifest's own ports."""

from typing import Any

from ganger_jobs.frameworks import framework_of
from ganger_jobs.frameworks.network import Network
from ganger_jobs.model.spec import NAME_SUFFIX_LENGTH, JobSpec


def render_job(spec: JobSpec) -> dict[str, Any]:
    """Ready for JSON. It has only the injected variables, and so no secrets."""
    spec = spec.named(spec.name or spec.generate_name + "x" * NAME_SUFFIX_LENGTH)
    framework = framework_of(spec)
    network = Network(spec, framework.host_name, placements={})
    replicas = [
        {
            "name": framework.replica_name(replica),
            "type": replica.type,
            "index": replica.index,
            "port": group.manifest_port,
            "restart_policy": group.restart_policy.value,
            "resources": dict(sorted(group.resources.items())),
            "command": list(group.pod.containers[0].command),
            "env": dict(sorted(framework.variables(replica, network).items())),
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
