"""The differences between two configurations, in the words of the YAML form."""

from collections.abc import Iterator, Mapping
from typing import Any

from ganger_scheduler.queues.model import Queue, QueueConfig
from ganger_scheduler.queues.terms import ANY
from ganger_scheduler.queues.values import describe, on_partition
from ganger_scheduler.queues.yaml.keys import (
    CHILD_KEYS,
    CLUSTER_KEYS,
    CREATOR_KEYS,
    LEAF_KEYS,
    PARENT_KEYS,
    PREEMPTION_KEYS,
    QUEUE_KEYS,
    TUNING_KEYS,
    Key,
)

_QUEUE_KEYS = CHILD_KEYS | QUEUE_KEYS | PARENT_KEYS | CREATOR_KEYS | LEAF_KEYS


def list_changes(old: QueueConfig, new: QueueConfig) -> list[str]:
    """One line for each difference."""
    changes = [
        *_differences("", old, new, CLUSTER_KEYS),
        *_differences("preemption: ", old.preemption, new.preemption, PREEMPTION_KEYS),
        *_differences("tuning: ", old.tuning, new.tuning, TUNING_KEYS),
    ]
    for label in sorted(old.non_exclusive ^ new.non_exclusive):
        was, now = (_text(label not in config.non_exclusive) for config in (old, new))
        changes.append(f"partition {label}: exclusive {was} -> {now}")
    earlier, later = old.queues_and_templates, new.queues_and_templates
    changes += [f"{path}: removed" for path in earlier if path not in later]
    for path, queue in later.items():
        if path not in earlier:
            share = queue.share("")
            bounds = f"capacity {describe(share.guarantee)} and maximum {describe(share.maximum)}"
            changes.append(f"{path}: added, with {bounds}")
            continue
        before = earlier[path]
        if before.is_leaf != queue.is_leaf:
            changes.append(f"{path}: becomes a {'leaf' if queue.is_leaf else 'parent'}")
        changes += _share_differences(before, queue, later[queue.parent or path].creates)
        changes += _differences(f"{path}: ", before, queue, _QUEUE_KEYS)
    return changes


def _share_differences(old: Queue, new: Queue, siblings_change: bool) -> Iterator[str]:
    for partition in sorted({*old.shares, *new.shares}):
        where = " on other partitions" if partition == ANY else on_partition(partition)
        was, now = old.share(partition), new.share(partition)
        if partition == ANY and (was, now) == (old.share(""), new.share("")):
            continue
        if siblings_change and was.weight and now.weight and was.weight != now.weight:
            yield f"{new.path}: weight{where} {was.weight:g} -> {now.weight:g}"
        for name, field in (("capacity", "guarantee"), ("maximum", "maximum")):
            before, after = getattr(was, field), getattr(now, field)
            if before != after:
                yield f"{new.path}: {name}{where} {describe(before)} -> {describe(after)}"


def _differences(at: str, old: object, new: object, keys: Mapping[str, Key]) -> Iterator[str]:
    for name, key in keys.items():
        before, after = getattr(old, key.field), getattr(new, key.field)
        if before != after:
            yield f"{at}{name} {_text(key.kind.write(before))} -> {_text(key.kind.write(after))}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_text(each)}' for key, each in value.items())}}}"
    return str(value).lower() if isinstance(value, bool) else str(value) or '""'
