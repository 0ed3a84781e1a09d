"""The rules of admission that need no knowledge of what is running."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ganger.errors import GangerError, Reason
from ganger.system.spelling import suggestion
from ganger.units import format_amount
from ganger_scheduler.queues.model import Queue, QueueConfig
from ganger_scheduler.queues.terms import ANY, ROOT, Amounts

DEFAULT_QUEUE = "default"


@dataclass(frozen=True)
class Ask:
    """What each task of one request needs. A partition of None means the queue's default."""

    resources: Amounts
    partition: str | None = None


@dataclass(frozen=True)
class Admission:
    """Where an admitted job goes, and on what terms."""

    queue: str
    """The leaf's full path."""
    priority: int
    partitions: tuple[str, ...]
    """One for each ask, in order."""
    warnings: tuple[str, ...] = ()


def admit(
    config: QueueConfig,
    *,
    user: str,
    groups: Sequence[str] = (),
    queue: str = "",
    priority: int | None = None,
    asks: Sequence[Ask] = (),
    node_partitions: Collection[str] | None = None,
) -> Admission:
    """Admit a job, or raise GangerError: FORBIDDEN if an ACL refuses it, else NOT_ADMITTED.

    The first of `groups` is the primary one. Given `node_partitions`, a label that neither they
    nor the configuration name is refused as unknown. Counting jobs is left to the caller.
    """
    leaf = _leaf(config, _mapped(config, user, groups, queue.strip() or DEFAULT_QUEUE))
    if config.acls_enabled and not any(
        each.submitters.allows(user, groups) or each.admins.allows(user, groups)
        for each in config.lineage(leaf.path)
    ):
        message = f"{user} may not submit to queue {leaf.path}: its ACLs do not allow it"
        raise GangerError(Reason.FORBIDDEN, message)
    if leaf.stopped:
        raise _refusal(f"queue {leaf.path} is stopped and takes no new jobs")
    for ask in asks:
        _check_size(leaf, ask.resources)
    partitions = tuple(_partition(config, leaf, ask.partition, node_partitions) for ask in asks)

    warnings = []
    granted = _priority(config, leaf, user, groups, priority)
    if priority is not None and granted < priority:
        warnings.append(
            f"priority {priority} is cut to {granted}, the most that {leaf.path} allows"
        )
    return Admission(leaf.path, granted, partitions, tuple(warnings))


def administered_queues(config: QueueConfig, user: str, groups: Collection[str]) -> list[str]:
    """The leaves whose ACL, or an ancestor's, makes this user an admin."""
    if not config.acls_enabled:
        return []
    return [
        leaf.path
        for leaf in config.leaves
        if any(each.admins.allows(user, groups) for each in config.lineage(leaf.path))
    ]


def find_queues(config: QueueConfig, name: str) -> list[Queue]:
    """The queues that a full path, a short name or `parent.leaf` could mean."""
    if exact := config.queues.get(name):
        return [exact]
    found = [queue for path, queue in config.queues.items() if path.endswith(f".{name}")]
    # A leaf may be named after its parent, and only the leaf takes jobs.
    return [queue for queue in found if queue.is_leaf] or found


def _refusal(message: str) -> GangerError:
    return GangerError(Reason.NOT_ADMITTED, message)


def _mapped(config: QueueConfig, user: str, groups: Sequence[str], asked: str) -> str:
    if asked != DEFAULT_QUEUE and not config.mappings_override:
        return asked
    mapping = next((each for each in config.mappings if each.who.allows(user, groups)), None)
    if mapping is None:
        return asked
    for secondary in groups[1:] or [""]:
        values = {"%user": user, "%primary_group": next(iter(groups), "")}
        values["%secondary_group"] = secondary
        # A dot in a user's name must not lead into another part of the tree.
        parts = (values.get(part, part).replace(".", "_dot_") for part in mapping.queue.split("."))
        found = find_queues(config, ".".join(parts))
        if len(found) == 1 and found[0].is_leaf:
            return found[0].path
    if not find_queues(config, DEFAULT_QUEUE):
        whose = f"{user}'s groups are {', '.join(groups)}" if groups else f"{user} has no group"
        raise _refusal(
            f"the mapping to {mapping.queue} leads to no leaf queue ({whose}), and there is no "
            f"queue {DEFAULT_QUEUE}: use {_some(config.leaves)}"
        )
    return DEFAULT_QUEUE


def _leaf(config: QueueConfig, name: str) -> Queue:
    found = find_queues(config, name)
    if len(found) == 1 and found[0].is_leaf:
        return found[0]
    if len(found) > 1:
        raise _refusal(f"queue {name} could be {_some(found)}: give the full path")
    leaves = config.leaves
    if found:
        under = [leaf for leaf in leaves if leaf.path.startswith(f"{found[0].path}.")]
        raise _refusal(f"queue {found[0].path} is a parent and takes no jobs: use {_some(under)}")
    names = [leaf.path if name.startswith(f"{ROOT}.") else leaf.name for leaf in leaves]
    hint = suggestion(name, names) or f": use {_some(leaves)}"
    raise _refusal(f"there is no queue {name}{hint}")


def _some(queues: Sequence[Queue]) -> str:
    more = f" or one of {len(queues) - 8} more" if len(queues) > 8 else ""
    return " or ".join(queue.path for queue in queues[:8]) + more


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
        for queue in config.queues.values():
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
