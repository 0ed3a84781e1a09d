"""The jobs that a job waits for, as people read them."""

from typing import Any

from ganger.v1 import dependency_pb2
from ganger.v1.dependency_pb2 import Dependency
from ganger.v1.job_pb2 import JOB_STATE_PENDING, Job

FLAGS = {
    dependency_pb2.DEPENDENCY_KIND_SUCCESS: "after",
    dependency_pb2.DEPENDENCY_KIND_ANY_END: "after-any",
    dependency_pb2.DEPENDENCY_KIND_FAILURE: "after-failure",
}
VERBS = {
    dependency_pb2.DEPENDENCY_KIND_SUCCESS: "succeed",
    dependency_pb2.DEPENDENCY_KIND_ANY_END: "end",
    dependency_pb2.DEPENDENCY_KIND_FAILURE: "fail",
}
NEVER_SATISFIED = "DependencyNeverSatisfied"
"""How the reason ends of a job that has failed because a parent ended in the wrong way."""


def parent_name(parent: Dependency) -> str:
    """As commands take it."""
    return (
        parent.name if parent.namespace in ("", "default") else f"{parent.namespace}/{parent.name}"
    )


def awaited(job: Job, most: int) -> str:
    """Such as "train to succeed, and 2 more"."""
    unmet = [
        f"{parent_name(each)} to {VERBS[each.kind]}" for each in job.dependencies if not each.met
    ]
    more = f", and {len(unmet) - most:,} more" if len(unmet) > most else ""
    return ", ".join(unmet[:most]) + more


def describe(job: Job) -> str:
    """All its dependencies, for `ganger get`."""
    return ", ".join(
        f"{FLAGS[each.kind]} {parent_name(each)}{' (met)' if each.met else ''}"
        for each in job.dependencies
    )


def hold_note(job: Job) -> str:
    """What follows the state of a held job in a list."""
    held = job.held and job.state == JOB_STATE_PENDING
    return f" (for {awaited(job, 1)})" if held else ""


def as_json(parent: Dependency) -> dict[str, Any]:
    names = {"name": parent.name, "namespace": parent.namespace, "uid": parent.uid}
    return {"kind": FLAGS[parent.kind]} | names | {"met": parent.met}
