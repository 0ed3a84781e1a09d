"""The rules of admission that need no knowledge of what is running."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ganger.errors import GangerError, Reason
from ganger.system.spelling import suggestion
from ganger.units import format_amount
from ganger_scheduler.queues.creation import as_written, lineage_of
from ganger_scheduler.queues.mappings import Submission, place
from ganger_scheduler.queues.model import Queue, QueueConfig
from ganger_scheduler.queues.terms import ANY, Amounts


@dataclass(frozen=True)
class Ask:
    """What each task of one request needs. A partition of None means the queue's default."""

    resources: Amounts
    partition: str | None = None


@dataclass(frozen=True)
class Admission:
    """Where an admitted job goes, and on what terms."""

    leaf: Queue
    """The job's queue, which may have yet to be created."""
    priority: int
    partitions: tuple[str, ...]
    """The partition of each ask, in order."""
    warnings: tuple[str, ...] = ()

    @property
    def queue(self) -> str:
        return self.leaf.path


def admit(
    config: QueueConfig,
    *,
    user: str,
    groups: Sequence[str] = (),
    queue: str = "",
    name: str = "",
    priority: int | None = None,
    asks: Sequence[Ask] = (),
    node_partitions: Collection[str] | None = None,
) -> Admission:
    """Admit a job, or raise GangerError: FORBIDDEN if an ACL refuses it, else NOT_ADMITTED.

    The first of `groups` is the primary one. Given `node_partitions`, a label that neither they
    nor the configuration name is refused as unknown. Counting jobs is left to the caller.
    """
    lineage, placing = place(config, Submission(user, groups, name, queue.strip()))
    leaf = lineage[0]
    if config.acls_enabled and not any(
        each.submitters.allows(user, groups) or each.admins.allows(user, groups) for each in lineage
    ):
        message = f"{user} may not submit to queue {leaf.path}: its ACLs do not allow it"
        raise GangerError(Reason.FORBIDDEN, message)
    if leaf.stopped:
        raise _refusal(f"queue {leaf.path} is stopped and takes no new jobs")
    for ask in asks:
        _check_size(leaf, ask.resources)
    partitions = tuple(_partition(config, leaf, ask.partition, node_partitions) for ask in asks)

    warnings = list(placing)
    granted = _priority(config, leaf, user, groups, priority)
    if priority is not None and granted < priority:
        warnings.append(
            f"priority {priority} is cut to {granted}, the most that {leaf.path} allows"
        )
    return Admission(leaf, granted, partitions, tuple(warnings))


def administered_queues(
    config: QueueConfig, user: str, groups: Collection[str], others: Iterable[str] = ()
) -> list[str]:
    """The leaves whose ACL, or an ancestor's, makes this user an admin.

    `others` are judged too, as they would be created: a job outlasts a queue that was made for it.
    """
    if not config.acls_enabled:
        return []
    lineages = [list(config.lineage(leaf.path)) for leaf in config.leaves]
    written = as_written(config)
    for path in sorted(set(others) - {line[0].path for line in lineages}):
        with suppress(GangerError):
            lineages.append(lineage_of(written, path))
    return [
        line[0].path for line in lineages if any(each.admins.allows(user, groups) for each in line)
    ]


def _refusal(message: str) -> GangerError:
    return GangerError(Reason.NOT_ADMITTED, message)


def _check_size(leaf: Queue, resources: Amounts) -> None:
    for name, most in leaf.max_allocation.items():
        if resources.get(name, 0.0) > most:
            raise _refusal(
                f"a task asks for {name}={format_amount(name, resources[name])}, and the maximum "
                f"allocation of queue {leaf.path} is {name}={format_amount(name, most)}"
            )


def _partition(
    config: QueueConfig, leaf: Queue, asked: str | None, on_nodes: Collection[str] | None
) -> str:
    if asked is None and leaf.default_label == ANY:
        return ""
    partition = leaf.default_label if asked is None else asked.strip()
    if "&&" in partition or "||" in partition or partition == ANY:
        raise _refusal(f"a request may name one partition, and {partition!r} is not one")
    if not leaf.can_access(partition):
        raise _refusal(f"queue {leaf.path} has no access to partition {partition}")
    if partition and on_nodes is not None and partition not in on_nodes:
        known = {*on_nodes, *config.non_exclusive, *config.root.shares}
        for queue in config.queues_and_templates.values():
            known |= {*queue.labels, queue.default_label}
        if partition not in known:
            hint = suggestion(partition, known - {"", ANY})
            raise _refusal(f"there is no partition {partition}{hint}")
    return partition


def _priority(
    config: QueueConfig, leaf: Queue, user: str, groups: Sequence[str], asked: int | None
) -> int:
    rules = [rule for rule in leaf.priority_rules if rule.who.allows(user, groups)]
    if asked is None:
        defaults = [rule.default for rule in rules if rule.default is not None]
        priority = max(defaults, default=leaf.default_job_priority)
    else:
        priority = asked
    if leaf.max_job_priority is not None:
        priority = min(priority, leaf.max_job_priority)
    if asked is not None and leaf.priority_rules and config.acls_enabled:
        most = max((rule.maximum for rule in rules), default=leaf.default_job_priority)
        if priority > most:
            message = f"{user} may not ask for a priority above {most} in queue {leaf.path}"
            raise GangerError(Reason.FORBIDDEN, message)
    return priority
