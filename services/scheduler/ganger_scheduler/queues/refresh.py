"""What may change while the scheduler runs."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from ganger.units import format_amount
from ganger_scheduler.queues.changes import list_changes
from ganger_scheduler.queues.creation import as_written, with_leaves
from ganger_scheduler.queues.draft import invalid
from ganger_scheduler.queues.model import Queue, QueueConfig


@dataclass(frozen=True)
class Refresh:
    config: QueueConfig
    """The configuration to put in force: the new one, with what it keeps from the old."""
    changes: tuple[str, ...]
    warnings: tuple[str, ...]
    """The new file's own, and those about the change."""


def refresh(old: QueueConfig, new: QueueConfig, busy: Collection[str] = ()) -> Refresh:
    """Check a change, or raise GangerError INVALID_QUEUES. `busy` lists the leaves with jobs."""
    warnings = list(new.warnings)
    created = [leaf.path for leaf in old.leaves if leaf.is_created]
    old = as_written(old)
    if old.built_in:
        # A stand-in for an unreadable file lists the queues that had been created, too.
        created = [leaf.path for leaf in with_leaves(new, busy).leaves if leaf.is_created]
    for queue in old.queues.values():
        _check_queue(old, new, queue, queue.path in busy and queue.path not in created)
    new = _keep_stopped(old, new, warnings)
    if new.calculator != old.calculator and not old.built_in:
        warnings.append(f"the calculator stays {old.calculator} until the scheduler restarts")
        new = replace(new, calculator=old.calculator)
    in_force = with_leaves(new, created)
    for path in created:
        if path in busy and not (path in in_force.queues and in_force.queues[path].is_leaf):
            raise invalid("it was created for jobs, and cannot go until they have ended", path)
    return Refresh(in_force, tuple(list_changes(old, new)), tuple(warnings))


def _check_queue(old: QueueConfig, new: QueueConfig, queue: Queue, busy: bool) -> None:
    successor = new.queues.get(queue.path)
    stopped = (
        queue.stopped
        or (successor is not None and successor.stopped)
        or any(new.stated.get(each.path) for each in old.lineage(queue.path))
    )
    if successor is None or (queue.is_leaf and not successor.is_leaf):
        change = "removed" if successor is None else "turned into a parent"
        if not stopped and not old.built_in:
            first = "first apply a file in which its state is stopped"
            raise invalid(f"it must be stopped before it is {change}: {first}", queue.path)
        if busy:
            raise invalid(f"it cannot be {change} until its jobs have ended", queue.path)
    elif successor.is_leaf and not stopped:
        for name, was in queue.max_allocation.items():
            if (now := successor.max_allocation.get(name, was)) < was:
                shrink = f"from {format_amount(name, was)} to {format_amount(name, now)}"
                rule = f"its maximum allocation of {name} may not shrink {shrink}"
                raise invalid(f"{rule} unless it is stopped", queue.path)


def _keep_stopped(old: QueueConfig, new: QueueConfig, warnings: list[str]) -> QueueConfig:
    """A queue that was told to stop runs again only when it is told to."""
    queues, stated = new.queues_and_templates, dict(new.stated)
    for path, queue in new.queues_and_templates.items():
        if queue.stopped:
            continue
        if queue.parent and queues[queue.parent].stopped:
            if path in stated:
                raise invalid("it cannot be running while its parent stays stopped", path)
            queues[path] = replace(queue, stopped=True)
        elif (
            (path in old.queues or path in old.templates)
            and old.stated.get(path)
            and path not in stated
        ):
            warnings.append(f"queue {path} stays stopped until its state is set to running")
            queues[path], stated[path] = replace(queue, stopped=True), True
    return replace(new.revised(queues), stated=stated)
