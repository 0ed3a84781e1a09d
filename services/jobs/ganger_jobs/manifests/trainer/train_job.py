"""Puts a TrainJob and its runtime together, as a document in the shape of the v1 kinds."""

import re
from itertools import product
from typing import Any, NamedTuple

import msgspec

from ganger_jobs.documents.assembled import Assembled
from ganger_jobs.documents.fields import Fields
from ganger_jobs.documents.schema import check_object
from ganger_jobs.documents.training_runtimes import API_GROUP, API_VERSION, CLUSTER_WIDE
from ganger_jobs.frameworks.network import TASK_DIR
from ganger_jobs.frameworks.trainer import POLICIES, TrainJob
from ganger_jobs.manifests.trainer import job_set
from ganger_jobs.manifests.trainer.catalog import Catalog
from ganger_jobs.manifests.trainer.commands import (
    SCRATCH_VARIABLE,
    installs_packages,
    with_own_files,
)
from ganger_jobs.manifests.trainer.merging import copied, merged, opened
from ganger_jobs.manifests.trainer.ml_policy import MlPolicy
from ganger_jobs.manifests.trainer.replicated_jobs import (
    Jobs,
    ReplicatedJob,
    job_set_patches,
    read_replicated_jobs,
)
from ganger_jobs.pods.sources import Sources

_MARKS = ("labels", "annotations")
_ALSO_A_LABEL = re.compile(
    r"^metadata\.annotations(?=\[.(batch\.kubernetes|jobset\.sigs\.k8s)\.io/)"
)
_PLACEMENT_MARKS = ("exclusive-topology", "node-selector")


class Combined(NamedTuple):
    framework: type[TrainJob]
    document: Assembled
    """Messages about it name the places in the TrainJob and the runtime."""


def combine(
    document: Fields, catalog: Catalog, sources: Sources, *, as_processes: bool
) -> Combined:
    check_object(document, TrainJob.kind)
    metadata = document.child("metadata", required=True)
    body = document.child("spec", required=True)
    reference = body.child("runtimeRef", required=True)
    found = catalog.find(reference, metadata.word("namespace") or "default")
    sources.count_copy(len(msgspec.json.encode(found)), reference)
    runtime = opened(found, document).child("spec", required=True)
    template = runtime.child("template", required=True)
    spec = template.child("spec", required=True)

    jobs = read_replicated_jobs(spec, body)
    job_set.check_manager(body, f"{API_GROUP}/trainjob-controller")
    job_set.check_job_set(spec, jobs, metadata.word("name"))
    job_set.check_pod_group(runtime.child("podGroupPolicy"))
    policy = MlPolicy(body, runtime, jobs)
    rules = job_set.read_job_set(
        spec,
        jobs,
        policy.counts,
        policy.name,
        policy.trainers,
        injects_everywhere=policy.injects_everywhere(),
    )
    retries = {name: job_set.read_retries(spec, job) for name, job in jobs.items()}
    if as_processes:
        _give_own_files(jobs)
    groups = Assembled(spec.place_of("replicatedJobs"))
    for name in dict.fromkeys([*policy.trainers, *jobs]):
        job = jobs[name]
        restart = "OnFailure" if retries[name] else "Never"
        groups[name] = group = Assembled(job.entry.place_of(), {"restartPolicy": restart})
        group.put("replicas", policy.counts[name], body.place_of("trainer.numNodes"))
        group.put("template", _pod_template(job), job.pod_template.place_of())
    combined = Assembled(body.place_of(), policy.settings)
    combined.put(TrainJob.specs_field, groups, groups.place)
    combined["runPolicy"] = job_set.read_run_policy(body, spec, jobs, retries)
    combined["jobSet"] = msgspec.to_builtins(rules)
    whole = copied(document)
    whole.update(metadata=_metadata(document, template, jobs), spec=combined)
    return Combined(POLICIES[policy.name], whole)


def normalised(document: Fields, as_read: dict[str, Any]) -> dict[str, Any]:
    """The TrainJob as it was written, with defaults. `as_read` is what `read_job` made of it."""
    body, metadata = document.child("spec"), document.child("metadata")
    reference = body.child("runtimeRef")
    kept = {key: value for key, value in as_read["metadata"].items() if key not in _MARKS}
    defaults = {"apiGroup": API_GROUP, "kind": reference.word("kind") or CLUSTER_WIDE}
    suspend = as_read["spec"]["runPolicy"]["suspend"]
    return {
        "apiVersion": API_VERSION,
        "kind": TrainJob.kind,
        "metadata": kept | {key: metadata.data[key] for key in _MARKS if metadata.has(key)},
        "spec": body.data | {"runtimeRef": reference.data | defaults, "suspend": suspend},
    }


def _metadata(document: Fields, template: Fields, jobs: Jobs) -> Assembled:
    """The TrainJob's, with the marks of its Jobs and its JobSet, where schedulers also look."""
    body, own = document.child("spec"), document.child("metadata")
    weakest_first = [
        *(job.template.child("metadata") for job in jobs.values()),
        template.child("metadata"),
        body,
        *(patch.child("metadata") for patch in job_set_patches(body)),
        own,
    ]
    metadata = copied(own)
    for key in _MARKS:
        marks = Assembled(own.place_of(key))
        for owner in weakest_first:
            if owner.has(key):
                marks = merged(opened(marks, own), owner.child(key))
        metadata[key] = marks
    annotations = opened(metadata["annotations"], own)
    for name in _PLACEMENT_MARKS:
        if annotations.has(key := f"alpha.jobset.sigs.k8s.io/{name}"):
            annotations.warn(job_set.NO_TOPOLOGY, key)
    return metadata


def _pod_template(job: ReplicatedJob) -> Assembled:
    """With the main container first, and without what the replica type now says."""
    job.pod.choice("restartPolicy", ["OnFailure", "Never"])
    pod, main = copied(job.pod, ["restartPolicy", "schedulingGates"]), job.container()
    containers = job.pod.children("containers")
    position = [each.word("name") for each in containers].index(main.word("name"))
    pod["containers"] = list(
        map(_container, [main, *containers[:position], *containers[position + 1 :]])
    )
    pod["initContainers"] = list(map(_container, job.pod.children("initContainers")))
    return copied(job.pod_template).put("spec", pod, pod.place)


def _container(fields: Fields) -> Assembled:
    """Kubernetes gives a Job's pods the same marks as labels and annotations; Ganger as labels."""
    container = copied(fields)
    container["env"] = variables = list(map(copied, entries := fields.children("env")))
    for variable, entry in zip(variables, entries, strict=True):
        reference = entry.child("valueFrom").child("fieldRef")
        path, changed = _ALSO_A_LABEL.subn("metadata.labels", reference.word("fieldPath"))
        if changed:
            variable["valueFrom"] = entry.data["valueFrom"] | {"fieldRef": {"fieldPath": path}}
    return container


def _give_own_files(jobs: Jobs) -> None:
    needed = False
    for job, key in product(jobs.values(), ("command", "args")):
        written = job.container().texts(key)
        if (changed := tuple(map(with_own_files, written))) != written:
            job.main[key], needed = list(changed), True
            if any(map(installs_packages, written)):
                where = "into the Python of each replica's host, where they stay"
                job.container().warn(f"installs its packages {where}", key)
    # An MPI launcher's command also runs in the other replicas.
    for job in jobs.values() if needed else ():
        variables = map(copied, job.container().children("env"))
        job.main["env"] = [*variables, {"name": SCRATCH_VARIABLE, "value": TASK_DIR}]
