"""What each runtime supports. A new one is a row of `RUNTIMES`, with its `TaskBuilder`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ganger.runtimes import Runtime
from ganger_jobs.frameworks import Framework
from ganger_jobs.frameworks.network import Placement
from ganger_jobs.model.fleet import Fleet
from ganger_jobs.model.spec import ReplicaId
from ganger_jobs.pods.tasks import TaskBuilder
from ganger_jobs.runtimes.kubernetes.tasks import KubernetesTaskBuilder
from ganger_jobs.runtimes.podman import ImageTaskBuilder


class Support(NamedTuple):
    """One runtime, as `manifests.template` reads pod templates for it."""

    runs_on: tuple[str, ...]
    """The runtimes of the nodes that can run its tasks."""
    builder: type[TaskBuilder]
    runs_images: bool = False
    """If not, its tasks use the host's programs, and the submitter's directory and `PATH`."""
    passes_pods_on: bool = False
    """Whether Kubernetes gets the template whole, so that fields unknown to agents hold too."""
    has_kubernetes_nodes: bool = False
    """Whether the runtime's nodes have taints, and the labels that a kubelet gives."""
    least_ports: int = 0
    """What each replica is granted even if its framework needs none."""


RUNTIMES: dict[Runtime, Support] = {
    Runtime.KUBERNETES: Support(
        runs_on=(Runtime.KUBERNETES.value,),
        builder=KubernetesTaskBuilder,
        runs_images=True,
        passes_pods_on=True,
        has_kubernetes_nodes=True,
        # A Kubernetes node offers as many ports as it has room for pods, so each pod takes one.
        least_ports=1,
    ),
    Runtime.PODMAN: Support(
        runs_on=(Runtime.PODMAN.value,), builder=ImageTaskBuilder, runs_images=True
    ),
    Runtime.PROCESS: Support(
        runs_on=(Runtime.PROCESS.value, Runtime.PODMAN.value), builder=TaskBuilder
    ),
}
"""The most faithful to a manifest comes first."""


def runtimes_to_try(fleet: Fleet, allowed: Sequence[Runtime]) -> list[Runtime]:
    """The runtimes to read a job for, best first. `allowed` is the site file's list."""
    usable = [
        runtime
        for runtime in allowed or RUNTIMES
        if any(each in fleet.runtimes for each in RUNTIMES[runtime].runs_on)
    ]
    return usable or list(allowed) or [Runtime.PROCESS]


def task_builder(
    framework: Framework, job_uid: str, placements: Mapping[ReplicaId, Placement]
) -> TaskBuilder:
    return RUNTIMES[framework.spec.runtime].builder(framework, job_uid, placements)
