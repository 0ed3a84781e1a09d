"""How a job is written for each runtime. A new one is two subclasses and a line here.

Their bases, in `pods`, are for plain processes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ganger.runtimes import Runtime
from ganger_jobs.frameworks import Framework
from ganger_jobs.frameworks.network import Placement
from ganger_jobs.model.fleet import Fleet
from ganger_jobs.model.spec import ReplicaId
from ganger_jobs.pods.tasks import TaskBuilder
from ganger_jobs.pods.template import TemplateReader
from ganger_jobs.runtimes.kubernetes.tasks import KubernetesTaskBuilder
from ganger_jobs.runtimes.kubernetes.template import KubernetesTemplateReader
from ganger_jobs.runtimes.podman import ImageTaskBuilder, ImageTemplateReader


class Support(NamedTuple):
    reader: type[TemplateReader]
    builder: type[TaskBuilder]


RUNTIMES: dict[Runtime, Support] = {
    support.reader.runtime: support
    for support in (
        Support(KubernetesTemplateReader, KubernetesTaskBuilder),
        Support(ImageTemplateReader, ImageTaskBuilder),
        Support(TemplateReader, TaskBuilder),
    )
}
"""The most faithful to a manifest comes first."""


def runtimes_to_try(fleet: Fleet, allowed: Sequence[Runtime]) -> list[Runtime]:
    """The runtimes to read a job for, best first. `allowed` is the site file's list."""
    usable = [
        runtime
        for runtime in allowed or RUNTIMES
        if any(each in fleet.runtimes for each in RUNTIMES[runtime].reader.runs_on)
    ]
    return usable or list(allowed) or [TemplateReader.runtime]


def task_builder(
    framework: Framework, job_uid: str, placements: Mapping[ReplicaId, Placement]
) -> TaskBuilder:
    return RUNTIMES[framework.spec.runtime].builder(framework, job_uid, placements)
