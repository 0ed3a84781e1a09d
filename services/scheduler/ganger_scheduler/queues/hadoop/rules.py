"""The rules and derived limits that YARN has and the YAML form does without."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ganger_scheduler.queues.draft import invalid
from ganger_scheduler.queues.kinds.xml import Keys, parse_limit
from ganger_scheduler.queues.model import Queue, QueueConfig
from ganger_scheduler.queues.shares import SUM_TOLERANCE
from ganger_scheduler.queues.terms import ANY, ROOT, Share
from ganger_scheduler.queues.values import EVERYBODY, describe, on_partition


def _is_absolute(share: Share) -> bool:
    return isinstance(share.guarantee, Mapping)


def _in_percent(queues: Iterable[Queue]) -> bool:
    shares = (share for queue in queues for share in queue.shares.values())
    return not any(share.weight is not None or _is_absolute(share) for share in shares)


def check_modes(config: QueueConfig, keys: Keys) -> None:
    """Refuse a parent and children that disagree about absolute mode, or about having nothing."""
    listed_have = {name for q in config.queues.values() if q.path != ROOT for name in q.shares}
    of_templates = {name for q in config.templates.values() for name in q.shares} - listed_have
    partitions = [name for name in config.root.shares if name not in of_templates]
    for parent in config.queues.values():
        if parent.is_leaf:
            continue
        children = [config.queues[path] for path in parent.children]
        may_be_zero = keys.flag(f"{parent.path}.allow-zero-capacity-sum")
        if config.mixed_capacities or parent.creates:
            continue
        check_zero = not may_be_zero and _in_percent([parent, *children])
        for partition in partitions:
            own, where = parent.share(partition), on_partition(partition)
            listed = [child.shares[partition] for child in children if partition in child.shares]
            absolute = any(map(_is_absolute, listed))
            if parent.path != ROOT and listed and _is_absolute(own) != absolute:
                rule = "both it and its children must give absolute amounts, or neither"
                raise invalid(f"for capacity{where}, {rule}", parent.path)
            total = sum(s.guarantee for s in listed if isinstance(s.guarantee, float))
            if check_zero and (total <= SUM_TOLERANCE) != (own.guarantee == 0):
                raise invalid(
                    f"its capacity{where} is {describe(own.guarantee)} and its children's add up "
                    f"to {describe(total)}; both must be 0 or neither, unless "
                    f"{parent.path}.allow-zero-capacity-sum is true",
                    parent.path,
                )


def limit_jobs(config: QueueConfig, keys: Keys) -> QueueConfig:
    """Give each leaf its limit on jobs, which follows from its capacity unless a key sets it."""
    limited = {}
    fractions = config.fractions("")
    for_all = keys.get("global-queue-max-application", parse_limit) or None
    for leaf in config.queues_and_templates.values():
        if not leaf.is_leaf:
            continue
        is_template = leaf.path in config.templates
        key = "it in the template" if is_template else f"{leaf.path}.maximum-applications"
        own = leaf.max_jobs
        limit = for_all if own is None else own
        if limit is None and config.max_jobs is not None:
            capacity = fractions[leaf.path][0]
            if capacity is None or (is_template and not capacity):
                capacity = 1.0
            limit = _floor(config.max_jobs * capacity)
        if limit is None:
            continue
        per_user = limit
        if leaf.user_limit_factor is not None:
            part = leaf.minimum_user_limit_percent / 100 * leaf.user_limit_factor
            per_user = min(limit, _floor(limit * part))
        if per_user == 0 and own != 0 and not leaf.stopped:
            cause = "capacity" if limit == 0 else "user limits"
            keys.warnings.append(
                f"queue {leaf.path} takes no jobs, as its {cause} and maximum-applications allow "
                f"a user none: set {key}"
            )
        limited[leaf.path] = replace(
            leaf, max_jobs=limit, max_jobs_per_user=per_user if per_user < limit else None
        )
    return config.revised(limited)


def _floor(number: float) -> int:
    return int(number + 1e-6)


def acl_warnings(config: QueueConfig, keys: Keys) -> Iterator[str]:
    if not config.acls_enabled:
        return
    queues = config.queues_and_templates.values()
    lists = (text for key, text in keys.read.items() if key.endswith(".acl_submit_applications"))
    restricts = any(text and text.strip() != ANY for text in lists)
    if restricts and EVERYBODY in (config.root.submitters, config.root.admins):
        yield (
            "everybody may submit to every queue, whatever its ACL says, until both "
            "root.acl_submit_applications and root.acl_administer_queue are closed "
            "(a single space means nobody)"
        )
    if open_to_all := [queue.path for queue in queues if queue.admins == EVERYBODY]:
        yield (
            f"acl_administer_queue is * on {', '.join(open_to_all[:20])}: "
            "everybody may read and stop the jobs there"
        )
