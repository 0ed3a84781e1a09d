"""`runPolicy`, and the many places in which a manifest may name its queue and its priority."""

from collections.abc import Collection, Iterator
from typing import Any

from ganger.limits import MAX_SECONDS
from ganger_jobs.documents.fields import Fields
from ganger_jobs.frameworks import Framework
from ganger_jobs.model.spec import CleanPodPolicy, RunPolicy
from ganger_jobs.pods.sources import Sources

_QUEUE_LABELS = (
    "kueue.x-k8s.io/queue-name",
    "scheduling.volcano.sh/queue-name",
    "volcano.sh/queue-name",
    "yunikorn.apache.org/queue",
)
_PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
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

Mention = tuple[Fields, str]
"""A field that may hold a value: its mapping and its key."""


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


def read_minimum(framework: Framework, body: Fields) -> int:
    """How many replicas are placed together or not at all."""
    policy, total = _scheduling_policy(body), len(framework.spec.replicas)
    asked = policy.integer("minAvailable")
    if not asked or not total:
        return framework.default_gang()
    minimum = min(max(asked, framework.smallest_gang()), total)
    if minimum != asked:
        why = "has only" if asked > total else "cannot start with fewer than"
        policy.warn(f"read as {minimum}: this job {why} {minimum} replicas", "minAvailable")
    return minimum


def read_queue(
    document: Fields, groups: Collection[Fields], sources: Sources, namespace: str
) -> str:
    mentions = [(_scheduling_policy(document.child("spec")), "queue")]
    for metadata in _metadata(document, groups):
        for marks in (metadata.child("labels"), metadata.child("annotations")):
            mentions += [(marks, label) for label in _QUEUE_LABELS if marks.has(label)]
    # YuniKorn's older label is too plain a word to trust, unless its scheduler is named too.
    for group in groups:
        template = group.child("template")
        if template.child("spec").data.get("schedulerName") == "yunikorn":
            mentions.append((template.child("metadata").child("labels"), "queue"))
    first = _first(mentions, "queue")
    written = first[0].word(first[1]) if first else ""
    return sources.options.queue or written or sources.site.namespace_queues.get(namespace, "")


def read_priority(document: Fields, groups: Collection[Fields], sources: Sources) -> int | None:
    mentions = [(_scheduling_policy(document.child("spec")), "priorityClass")]
    mentions += [(each.child("labels"), _PRIORITY_LABEL) for each in _metadata(document, groups)]
    mentions += [(group.child("template").child("spec"), "priorityClassName") for group in groups]
    first = _first(mentions, "priority class")
    if sources.options.priority is not None or first is None:
        return sources.options.priority
    fields, key = first
    name = fields.word(key)
    if name not in sources.site.priority_classes:
        line = f"priorityClasses: {{{name}: 100}}"
        fields.warn(f"has no effect until the site file has a line like `{line}`", key)
    return sources.site.priority_classes.get(name)


def _holder(body: Fields, key: str) -> Fields:
    """Older manifests have the run policy's fields directly under `spec`."""
    policy = body.child("runPolicy")
    return body if body.has(key) and not policy.has(key) else policy


def _scheduling_policy(body: Fields) -> Fields:
    return _holder(body, "schedulingPolicy").child("schedulingPolicy")


def _metadata(document: Fields, groups: Collection[Fields]) -> Iterator[Fields]:
    """The job's, then each pod template's. Any label may be there: they are for people too."""
    for owner in (document, *(group.child("template") for group in groups)):
        metadata = owner.child("metadata")
        for marks in (metadata.child("labels"), metadata.child("annotations")):
            marks.skip(*marks.data)
        yield metadata


def _first(mentions: list[Mention], what: str) -> Mention | None:
    """The first mention that has a value. A job has one, so others that differ are named."""
    given = [(fields, key) for fields, key in mentions if fields.word(key)]
    if not given:
        return None
    winner, winning_key = given[0]
    for fields, key in given[1:]:
        if fields.word(key) != winner.word(winning_key):
            fields.warn(f"has no effect: {winner.path_to(winning_key)} sets the {what}", key)
    return given[0]
