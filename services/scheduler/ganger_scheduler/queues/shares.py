"""Working out each queue's share of each partition, and checking that the shares add up."""

import math
from collections.abc import Mapping

from ganger.units import format_amount
from ganger_scheduler.queues.draft import Capacity, Draft, ShareDraft, Weight, invalid
from ganger_scheduler.queues.model import Queue, QueueConfig
from ganger_scheduler.queues.terms import ANY, ROOT, Amounts, Share
from ganger_scheduler.queues.values import describe, on_partition

SUM_TOLERANCE = 0.0005 + 1e-9
MAX_SHARES = 200_000


def resolve_shares(draft: Draft, queues: Mapping[str, Queue]) -> dict[str, dict[str, Share]]:
    """Each queue's shares by partition. `queues` tells who can access what."""
    labels = {label for queue in draft.queues.values() for label in queue.shares}
    if draft.open_partitions:
        labels |= {ANY}.union(*(queue.labels for queue in queues.values()))
    partitions = sorted(labels | {""})
    if len(partitions) * len(queues) > MAX_SHARES:
        raise invalid(f"queues times partitions come to more than {MAX_SHARES:,}")

    shares: dict[str, dict[str, Share]] = {path: {} for path in queues}
    shares[ROOT] = dict.fromkeys(partitions, Share(1.0, 1.0))
    for parent in queues.values():
        for partition in partitions if parent.children else ():
            listed = {
                path: draft.queues[path].shares[partition]
                for path in parent.children
                if partition in draft.queues[path].shares
            }
            if partition and draft.open_partitions:
                able = {
                    p: shares[p][""] for p in parent.children if queues[p].can_access(partition)
                }
                listed = _modelled_on(able, listed)
            for path, share in _divide(parent.path, partition, listed).items():
                shares[path][partition] = share
    return shares


def _modelled_on(home: Mapping[str, Share], listed: dict[str, ShareDraft]) -> dict[str, ShareDraft]:
    """Fill in what a file leaves unsaid about a partition from the shares of unlabelled nodes."""
    any_capacity = any(share.capacity is not None for share in listed.values())
    filled = dict(listed)
    for path, model in home.items():
        said = listed.get(path, ShareDraft())
        capacity, maximum = said.capacity, said.maximum
        if not any_capacity and not isinstance(model.guarantee, Mapping):
            capacity = Weight(model.guarantee)
        if maximum is None and not any_capacity:
            maximum = model.maximum
        filled[path] = ShareDraft(capacity, maximum)
    return filled


def _mode(capacity: Capacity) -> str:
    if isinstance(capacity, Weight):
        return "a weight"
    return "absolute amounts" if isinstance(capacity, Mapping) else "a percentage"


def _divide(parent: str, partition: str, listed: Mapping[str, ShareDraft]) -> dict[str, Share]:
    """Turn siblings' capacities into shares. Those without one split what the others leave."""
    capacities = {path: share.capacity for path, share in listed.items()}
    # A plain zero is at home in every mode.
    modes = {_mode(each): path for path, each in capacities.items() if each not in (None, 0.0)}
    if len(modes) > 1:
        mixed = " and ".join(f"{path} has {mode}" for mode, path in modes.items())
        rule = f"its children's capacities{on_partition(partition)} must be of one kind"
        raise invalid(f"{rule}, but {mixed}", parent)

    weights: dict[str, float] = {}
    guarantees: Mapping[str, float | Amounts]
    if "absolute amounts" in modes:
        guarantees = {p: c if isinstance(c, Mapping) else {} for p, c in capacities.items()}
    elif "a weight" in modes or (not modes and None in capacities.values()):
        weights = {
            path: each.value if isinstance(each, Weight) else float(each is None)
            for path, each in capacities.items()
        }
        total = math.fsum(weights.values()) or 1.0
        guarantees = {path: weight / total for path, weight in weights.items()}
    else:
        guarantees = _percentages(parent, partition, capacities)
    return {
        path: Share(guarantees[path], 1.0 if s.maximum is None else s.maximum, weights.get(path))
        for path, s in listed.items()
    }


def _percentages(
    parent: str, partition: str, capacities: Mapping[str, Capacity | None]
) -> dict[str, float]:
    given = {path: each for path, each in capacities.items() if isinstance(each, float)}
    left = max(0.0, 1 - math.fsum(given.values())) / max(1, len(capacities) - len(given))
    fractions = {path: given.get(path, round(left, 15)) for path in capacities}
    total = math.fsum(fractions.values())
    if min(total, abs(total - 1)) > SUM_TOLERANCE:
        terms = [f"{p.rpartition('.')[2]} {describe(part)}" for p, part in fractions.items()]
        rule = f"its children's capacities{on_partition(partition)} must add up to 100%"
        raise invalid(f"{rule}, not {describe(total)} ({', '.join(terms[:20])})", parent)
    return fractions


def check_shares(config: QueueConfig) -> None:
    """Refuse a guarantee that is above its maximum, and amounts that a parent does not have."""
    for partition in config.root.shares:
        fractions = config.fractions(partition)
        for path, queue in config.queues.items():
            least, most = fractions[path]
            # What a weight comes to depends on its siblings, so a maximum may cut it.
            if (
                least is not None
                and most is not None
                and least > most * (1 + 1e-6) + 1e-9
                and all(each.share(partition).weight is None for each in config.lineage(path))
            ):
                raise invalid(
                    f"its guarantee{on_partition(partition)} ({describe(least)} of the whole) is "
                    f"above its maximum ({describe(most)} of the whole)",
                    path,
                )
            _check_amounts(config, queue, partition)


def _check_amounts(config: QueueConfig, queue: Queue, partition: str) -> None:
    def refuse_excess(what: str, part: float | Amounts, limit: str, most: float | Amounts) -> None:
        if isinstance(part, Mapping) and isinstance(most, Mapping):
            for name in sorted(part.keys() & most.keys()):
                if part[name] > most[name] + 1e-9:
                    have, cap = format_amount(name, part[name]), format_amount(name, most[name])
                    rule = f"{what}{on_partition(partition)} ({name}={have}) is above {limit}"
                    raise invalid(f"{rule} ({name}={cap})", queue.path)

    share = queue.share(partition)
    if isinstance(share.guarantee, Mapping) or isinstance(share.maximum, Mapping):
        for each in config.lineage(queue.path):
            limit = "its maximum" if each is queue else f"the maximum of {each.path}"
            refuse_excess("its guarantee", share.guarantee, limit, each.share(partition).maximum)
            refuse_excess("its maximum", share.maximum, limit, each.share(partition).maximum)
    if isinstance(share.guarantee, Mapping):
        total: dict[str, float] = {}
        for child in queue.children:
            if isinstance(part := config.queues[child].share(partition).guarantee, Mapping):
                total |= {name: total.get(name, 0.0) + amount for name, amount in part.items()}
        own = dict.fromkeys(total, 0.0) | dict(share.guarantee)
        refuse_excess("the sum of its children's guarantees", total, "its own", own)
