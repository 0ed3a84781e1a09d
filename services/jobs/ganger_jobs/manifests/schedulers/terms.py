"""A job's queue, priority, time limit and partition, from wherever its manifest gives them."""

from dataclasses import replace

from ganger.limits import MAX_SECONDS
from ganger_jobs.documents.fields import Fields
from ganger_jobs.documents.scheduling_objects import ObjectKind
from ganger_jobs.manifests.schedulers.marks import Marks, Mention, settle
from ganger_jobs.manifests.schedulers.words import Meaning, Scheduler
from ganger_jobs.model.options import SubmitOptions
from ganger_jobs.model.spec import RunPolicy
from ganger_jobs.pods.sources import Sources

_PROJECT_PREFIX = "runai-"
"""Run:ai keeps each project's jobs in a namespace that is named after it."""
_DEFAULT = "default"


def read_queue(policy: Fields, marks: Marks, sources: Sources) -> str:
    """Empty if nothing names one. `policy` is the job's `schedulingPolicy`."""
    # Volcano writes `default` into every PodGroup that names no queue.
    grouped = [each for each in marks.in_pod_groups("queue") if each.text != _DEFAULT]
    mentions = [Mention(policy, "queue"), *grouped, *marks.of(Meaning.QUEUE)]
    mentions = [each for each in mentions if each.text]
    if sources.options.queue:
        return sources.options.queue
    if not mentions:
        return _namespace_queue(marks, sources)
    mentions = [each for each in mentions if not each.plain] or mentions
    names = [_queue_named(each, marks, sources) for each in mentions]
    # YuniKorn has full paths, where the others have a leaf's name.
    path = max((name for name in names if f".{name}".endswith(f".{names[0]}")), key=len)
    names = [path if path.endswith(f".{name}") else name for name in names]
    return settle(list(zip(mentions, names, strict=True)), Meaning.QUEUE)[1]


def _queue_named(mention: Mention, marks: Marks, sources: Sources) -> str:
    """Kueue's label names a LocalQueue, and the quota is that of the ClusterQueue behind it."""
    if mention.scheduler is Scheduler.KUEUE:
        objects = sources.scheduling_objects
        if local := objects.find(ObjectKind.LOCAL_QUEUE, mention.text, marks.namespace):
            name = local.child("spec").word("clusterQueue", required=True)
            if name != mention.text:
                local.warn(f"jobs that name LocalQueue {mention.text!r} go to the queue {name!r}")
            return name
    return mention.text


def _namespace_queue(marks: Marks, sources: Sources) -> str:
    if queue := sources.site.namespace_queues.get(marks.namespace):
        return queue
    remedy = "so the job goes to the default queue: choose one with --queue"
    if marks.namespace.startswith(_PROJECT_PREFIX):
        if "runai-scheduler" in marks.scheduler_names:
            return marks.namespace.removeprefix(_PROJECT_PREFIX)
        why = "names a project only with `schedulerName: runai-scheduler`"
        marks.metadata.warn(f"{why}, {remedy}", "namespace")
    for each in marks.lookalikes:
        why = "names a queue only on a pod template with `schedulerName: yunikorn`"
        each.fields.warn(f"{why}, {remedy}", each.key)
    for each in marks.missing_pod_groups:
        if each.scheduler is not Scheduler.PLUGINS:  # Whose PodGroups have no queue.
            each.fields.warn(f"PodGroup {each.text!r} is not in these files, {remedy}", each.key)
    return ""


def as_admitted(policy: RunPolicy, marks: Marks) -> RunPolicy:
    """Kueue's jobs are written suspended, and it resumes each when its queue has room."""
    for each in marks.of(Meaning.QUEUE) if policy.suspend else ():
        if each.scheduler is Scheduler.KUEUE:
            why = "so the job starts when it has room, despite `suspend`"
            each.fields.warn(f"is Kueue's, {why}: to hold it, use --queue instead", each.key)
            return replace(policy, suspend=False)
    return policy


def read_priority(policy: Fields, marks: Marks, sources: Sources) -> int | None:
    mentions = [Mention(policy, "priorityClass"), *marks.of(Meaning.PRIORITY_CLASS)]
    mentions += [Mention(spec, "priorityClassName") for spec in marks.pod_groups + marks.pods]
    given = [(each, each.text) for each in mentions if each.text]
    if sources.options.priority is not None:
        return sources.options.priority
    if not given:
        default = sources.scheduling_objects.default_class
        return _class_value(ObjectKind.PRIORITY_CLASS, default, sources) if default else None
    mention, name = settle(given, Meaning.PRIORITY_CLASS)
    is_kueues = mention.scheduler is Scheduler.KUEUE
    kind = ObjectKind.WORKLOAD_PRIORITY_CLASS if is_kueues else ObjectKind.PRIORITY_CLASS
    if (value := _class_value(kind, name, sources)) is None:
        line = f"priorityClasses: {{{name}: 100}}"
        message = f"has no effect until the site file has a line like `{line}`"
        mention.fields.warn(f"{message}, or the {kind} is submitted with the job", mention.key)
    return value


def _class_value(kind: ObjectKind, name: str, sources: Sources) -> int | None:
    at_site = sources.site.priority_classes.get(name)
    if not (document := sources.scheduling_objects.find(kind, name)):
        return at_site
    document.raw("value", required=True)
    value = document.integer("value", least=-(2**31))
    if document.word("preemptionPolicy").lower() == "never":
        document.warn("has no effect: the queue decides who may preempt", "preemptionPolicy")
    if at_site not in (None, value):
        document.warn(f"has no effect: the site file gives {name} as {at_site}", "value")
    return value if at_site is None else at_site


def read_time_limit(marks: Marks, options: SubmitOptions) -> float | None:
    mentions = marks.of(Meaning.TIME_LIMIT)
    if options.time_limit_seconds is not None or not mentions:
        return options.time_limit_seconds
    given = [(each, each.fields.integer(each.key, least=1, most=MAX_SECONDS)) for each in mentions]
    return settle(given, Meaning.TIME_LIMIT)[1]


def read_partition(group: Fields, marks: Marks, selected: str | None) -> str | None:
    """A replica type's node pool, or else the job's. `selected` is what its pod asks for."""
    mentions = marks.of(Meaning.NODE_POOL)
    own = [each for each in mentions if each.group is group]
    if not (mentions := own or [each for each in mentions if each.group is None]):
        return selected
    mention, pool = settle([(each, each.text) for each in mentions], Meaning.NODE_POOL)
    if selected not in (None, pool, "" if pool == _DEFAULT else pool):
        other = f"ganger/partition in {group.path_to('template')} asks for {selected!r}"
        mention.fields.obstacle(f"names the partition {pool!r}, and {other}", mention.key)
    return selected if pool == _DEFAULT else pool
