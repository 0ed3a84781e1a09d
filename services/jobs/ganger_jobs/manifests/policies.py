"""`runPolicy`, whose fields older manifests have directly under `spec`."""

from typing import Any

from ganger.limits import MAX_SECONDS
from ganger_jobs.documents.fields import Fields
from ganger_jobs.model.spec import CleanPodPolicy, RunPolicy

_MANAGERS = ("kubeflow.org/training-operator", "kubeflow.org/mpi-operator")
_MULTIKUEUE = "kueue.x-k8s.io/multikueue"
_POLICY_FIELDS = (
    "activeDeadlineSeconds",
    "backoffLimit",
    "cleanPodPolicy",
    "schedulingPolicy",
    "suspend",
    "ttlSecondsAfterFinished",
)


def read_run_policy(body: Fields) -> tuple[RunPolicy, dict[str, Any]]:
    """The policy, and `runPolicy` as it should have been written."""
    policy = body.child("runPolicy")
    written = dict(policy.data)
    for key in _POLICY_FIELDS:
        if _holder(body, key) is body:
            body.warn(f"belongs in spec.runPolicy, and was read as spec.runPolicy.{key}", key)
            written[key] = body.data[key]
    if policy.choice("managedBy", (*_MANAGERS, _MULTIKUEUE)) == _MULTIKUEUE:
        policy.warn("has no effect: the job runs in this cluster", "managedBy")

    def seconds(key: str, most: int) -> int | None:
        return _holder(body, key).integer(key, most=most)

    cleaning = _holder(body, "cleanPodPolicy").choice("cleanPodPolicy", list(CleanPodPolicy))
    found = RunPolicy(
        backoff_limit=_holder(body, "backoffLimit").integer("backoffLimit"),
        active_deadline_seconds=seconds("activeDeadlineSeconds", MAX_SECONDS),
        ttl_seconds_after_finished=seconds("ttlSecondsAfterFinished", 10**12),
        clean_pod_policy=cleaning,
        suspend=_holder(body, "suspend").flag("suspend"),
    )
    return found, written | ({"cleanPodPolicy": cleaning.value} if cleaning else {})


def _holder(body: Fields, key: str) -> Fields:
    policy = body.child("runPolicy")
    return body if body.has(key) and not policy.has(key) else policy


def scheduling_policy(body: Fields) -> Fields:
    return _holder(body, "schedulingPolicy").child("schedulingPolicy")
