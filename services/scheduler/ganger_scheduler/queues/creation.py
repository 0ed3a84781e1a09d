"""Queues that are made for jobs, from the templates of their parents.

A configuration never changes: adding or removing such a queue gives a new one. What a created queue
is like follows from its path alone, so nothing about it need be stored.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from ganger.errors import GangerError, Reason
from ganger_scheduler.queues.draft import MAX_NAME, MAX_QUEUES, NAME_RULE, is_queue_name
from ganger_scheduler.queues.model import Queue, QueueConfig
from ganger_scheduler.queues.terms import LEAF_TEMPLATE, PARENT_TEMPLATE, ROOT, TEMPLATE_NAMES


def lineage_of(config: QueueConfig, path: str) -> list[Queue]:
    """A leaf and then its ancestors, as they are or would be created. Limits are not checked."""
    return _lineage(config.queues, config.templates, path)


def check_room(config: QueueConfig, lineage: list[Queue]) -> None:
    """Refuse a lineage whose new queues would be too many."""
    new = sum(queue.path not in config.queues for queue in lineage)
    if new and len(config.queues) + new > MAX_QUEUES:
        raise _cannot(lineage[0].path, f"the cluster may have {MAX_QUEUES:,} queues at most")
    for parent in lineage[1 : new + 1]:
        if sum(config.queues[child].is_created for child in parent.children) >= parent.max_queues:
            limit = f"{parent.path} has reached its limit of {parent.max_queues:,} (max_queues)"
            raise _cannot(lineage[0].path, limit)


def with_leaves(config: QueueConfig, paths: Iterable[str]) -> QueueConfig:
    """Add those of these leaves that can be created. Limits are not checked."""
    queues = dict(config.queues)
    for path in paths:
        if path not in queues:
            with suppress(GangerError):
                queues |= {q.path: q for q in _lineage(queues, config.templates, path)}
    return config if len(queues) == len(config.queues) else _relinked(config, queues)


def without_leaves(config: QueueConfig, paths: Collection[str]) -> QueueConfig:
    """Remove created leaves, and the created parents that this leaves empty."""
    gone = set(paths)
    for path, queue in reversed(list(config.queues.items())):
        is_emptied = queue.is_created and queue.children and gone.issuperset(queue.children)
        if is_emptied and config.queues[queue.parent or ROOT].queue_expiry is not None:
            gone.add(path)
    return _relinked(config, {p: queue for p, queue in config.queues.items() if p not in gone})


def as_written(config: QueueConfig) -> QueueConfig:
    """The configuration without any created queue."""
    listed = {path: queue for path, queue in config.queues.items() if not queue.is_created}
    return config if len(listed) == len(config.queues) else _relinked(config, listed)


def _lineage(queues: Mapping[str, Queue], templates: Mapping[str, Queue], path: str) -> list[Queue]:
    line = [queues[ROOT]]
    first, *names = path.split(".")
    for depth, name in enumerate(names if first == ROOT else (), 1):
        parent = line[-1]
        if known := queues.get(f"{parent.path}.{name}"):
            line.append(known)
            continue
        kind = LEAF_TEMPLATE if depth == len(names) else PARENT_TEMPLATE
        template = templates.get(f"{parent.template or parent.path}.{kind}")
        if template is None:
            what = "leaves" if kind == LEAF_TEMPLATE else "parents"
            raise _cannot(path, f"{parent.path} creates no {what if parent.creates else 'queues'}")
        if not is_queue_name(name) or name != name.strip() or name in TEMPLATE_NAMES:
            raise _cannot(path, f"{name[:MAX_NAME]!r} cannot name one: {NAME_RULE}")
        line.append(replace(template, path=f"{parent.path}.{name}", template=template.path))
    if not line[-1].is_leaf:
        raise _cannot(path, f"{line[-1].path} is a parent")
    return line[::-1]


def _relinked(config: QueueConfig, queues: Mapping[str, Queue]) -> QueueConfig:
    """Created queues follow the listed ones by name, whatever the order in which they came."""
    paths = [path for path, queue in queues.items() if not queue.is_created]
    paths += sorted(path for path, queue in queues.items() if queue.is_created)
    children = defaultdict(list)
    for path in paths:
        children[path.rpartition(".")[0]].append(path)
    linked = {path: queues[path] for path in paths}
    for path, queue in linked.items():
        if queue.creates and queue.children != (own := tuple(children[path])):
            linked[path] = replace(queue, children=own)
    return replace(config, queues=linked)


def _cannot(path: str, cause: str) -> GangerError:
    return GangerError(Reason.NOT_ADMITTED, f"queue {path[:300]} cannot be created, as {cause}")
