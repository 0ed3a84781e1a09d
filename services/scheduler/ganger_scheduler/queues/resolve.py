"""From a draft to a configuration: inheritance, and the rules that hold for both file forms."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ganger.system.spelling import suggestion
from ganger.units import format_duration
from ganger_scheduler.queues.admission import find_queues
from ganger_scheduler.queues.draft import Draft, QueueDraft, invalid
from ganger_scheduler.queues.model import Queue, QueueConfig
from ganger_scheduler.queues.settings import Scope, settings_of
from ganger_scheduler.queues.shares import check_shares, resolve_shares
from ganger_scheduler.queues.terms import ANY, ROOT

PLACEHOLDERS = ("%user", "%primary_group", "%secondary_group")


def resolve(draft: Draft) -> QueueConfig:
    if not draft.queues[ROOT].children:
        raise invalid("it has no children, and at least one queue must be listed under it", ROOT)
    queues: dict[str, Queue] = {}
    for path, written in draft.queues.items():
        parent = queues.get(path.rpartition(".")[0], Queue(ROOT))
        queues[path] = _resolve_queue(written, parent)
        _check_queue(queues[path], parent)
    shares = resolve_shares(draft, queues)
    config = QueueConfig(
        {path: replace(queue, shares=shares[path]) for path, queue in queues.items()},
        **draft.settings,
    )
    check_shares(config)
    _check_mappings(config)
    stated = {p: q.settings["stopped"] for p, q in draft.queues.items() if "stopped" in q.settings}
    warnings = tuple(_label_warnings(config))
    return replace(config, stated={**config.stated, **stated}, warnings=warnings)


def implied(parent: Queue, queue: Queue) -> Queue:
    """What a queue would be if its file said nothing more.

    Of `queue` this heeds only its place in the tree and the settings that other defaults follow.
    """
    scopes = (Scope.ALL, Scope.CHILD, Scope.LEAF if queue.is_leaf else Scope.PARENT)
    settings: dict[str, Any] = {
        field: getattr(parent, field)
        for field, setting in settings_of(Queue, *scopes).items()
        if setting.inherited
    }
    if queue.labels != parent.labels:
        del settings["default_label"]
    if queue.is_leaf:
        lifetimes = (parent.default_lifetime, queue.max_lifetime)
        settings["default_lifetime"] = min(filter(None, lifetimes), default=None)
        settings["intra_queue_preemption_disabled"] |= queue.preemption_disabled
    return Queue(queue.path, queue.children, **settings)


def _resolve_queue(written: QueueDraft, parent: Queue) -> Queue:
    # A table, such as the users' weights, is inherited entry by entry.
    settings: dict[str, Any] = {
        field: {**getattr(parent, field), **value} if isinstance(value, dict) else value
        for field, value in written.settings.items()
    }
    queue = Queue(written.path, tuple(written.children))
    # Twice, as some defaults follow settings that may themselves be inherited.
    for _ in range(2):
        queue = replace(implied(parent, queue), **settings)
    if not queue.is_leaf:
        return queue
    return replace(
        queue,
        default_lifetime=queue.default_lifetime or queue.max_lifetime,
        intra_queue_preemption_disabled=queue.intra_queue_preemption_disabled
        or queue.preemption_disabled,
    )


def _check_queue(queue: Queue, parent: Queue) -> None:
    path = queue.path
    if ANY not in parent.labels and (extra := queue.labels - parent.labels):
        rule = f"it asks for access to {', '.join(sorted(extra))}, which its parent does not have"
        raise invalid(f"{rule}; a queue's labels must be among its parent's", path)
    if parent.stopped and not queue.stopped:
        raise invalid("it cannot be running while its parent is stopped", path)
    if not queue.is_leaf:
        return
    if not queue.can_access(queue.default_label):
        raise invalid(f"it has no access to its default partition {queue.default_label}", path)
    if queue.max_lifetime and (queue.default_lifetime or 0) > queue.max_lifetime:
        raise invalid(
            f"its default lifetime ({format_duration(queue.default_lifetime or 0)}) is above its "
            f"maximum lifetime ({format_duration(queue.max_lifetime)})",
            path,
        )
    floor = queue.minimum_user_limit_percent
    for user, weight in queue.user_weights.items():
        if weight < 0 or weight * floor > 100 + 1e-6:
            rule = "must lie between 0 and 100 divided by the minimum user limit percent"
            raise invalid(f"the weight of user {user} ({weight:g}) {rule} ({floor:g})", path)


def _check_mappings(config: QueueConfig) -> None:
    for target in dict.fromkeys(mapping.queue for mapping in config.mappings):
        rule = f"a mapping sends jobs to {target}"
        parts = target.split(".")
        if not all(part in PLACEHOLDERS if "%" in part else part for part in parts):
            raise invalid(f"{rule}, but each part must be a name or {' or '.join(PLACEHOLDERS)}")
        if "%" in target:
            continue
        found = find_queues(config, target)
        if not found:
            names = [name for leaf in config.leaves for name in (leaf.path, leaf.name)]
            raise invalid(f"{rule}, and there is no such queue{suggestion(target, names)}")
        if len(found) > 1:
            raise invalid(f"{rule}, which could be {found[0].path} or {found[1].path}")
        if not found[0].is_leaf:
            raise invalid(f"{rule}, which is a parent, and only leaves take jobs")


def _label_warnings(config: QueueConfig) -> Iterator[str]:
    for leaf in config.leaves:
        for label, share in leaf.shares.items():
            if share.guarantee and not leaf.can_access(label):
                yield f"queue {leaf.path} has capacity on partition {label}, but no access to it"
        if leaf.default_label == ANY:
            yield f"queue {leaf.path}: its default partition is *, which means unlabelled nodes"
        elif leaf.default_label and leaf.share(leaf.default_label).maximum == 0:
            yield (
                f"queue {leaf.path} has no share of its default partition {leaf.default_label}, "
                "so jobs that name no other cannot run"
            )
