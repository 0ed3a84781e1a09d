"""Working out each queue's share of each partition, and checking that the shares add up."""

import math
from collections import Counter
from collections.abc import Mapping

from ganger.units import format_amount
from ganger_scheduler.queues.draft import Capacity, Draft, ShareDraft, Weight, invalid
from ganger_scheduler.queues.model import Queue, QueueConfig
from ganger_scheduler.queues.terms import ANY, ROOT, Part, Share, Vector, as_vector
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
    mixed = draft.settings.get("mixed_capacities", False)
    for parent in queues.values():
        written = draft.queues[parent.path]
        family = [*written.children, *written.templates]
        for partition in partitions if family else ():
            listed = {
                path: draft.queues[path].shares[partition]
                for path in family
                if partition in draft.queues[path].shares
            }
            if partition and draft.open_partitions:
                able = [path for path in family if queues[path].can_access(partition)]
                listed = _modelled_on({p: shares[p][""] for p in able}, listed, parent.creates)
            for path in written.templates:
                if template := listed.pop(path, None):
                    shares[path][partition] = _of_template(template)
            if parent.creates:
                listed = {path: _weighing_one(share) for path, share in listed.items()}
            divided = _divide(parent.path, partition, listed, mixed or parent.creates)
            for path, share in divided.items():
                shares[path][partition] = share
    return shares


def _weighing_one(share: ShareDraft) -> ShareDraft:
    return ShareDraft(Weight(1.0), share.maximum) if share.capacity is None else share


def _of_template(share: ShareDraft) -> Share:
    capacity = _plain_vectors({"": share.capacity})[""]
    return Share(_as_part(capacity), 1.0 if share.maximum is None else share.maximum)


def _as_part(capacity: Capacity | None) -> Part:
    if capacity is None or isinstance(capacity, Weight):
        return Vector.of_weight(capacity.value if capacity else 1.0)
    return capacity


def _modelled_on(
    home: Mapping[str, Share], listed: dict[str, ShareDraft], siblings_change: bool
) -> dict[str, ShareDraft]:
    """Fill in what a file leaves unsaid about a partition from the shares of unlabelled nodes."""
    any_capacity = any(share.capacity is not None for share in listed.values())
    filled = dict(listed)
    for path, model in home.items():
        said = listed.get(path, ShareDraft())
        capacity, maximum = said.capacity, said.maximum
        if not any_capacity and not as_vector(model.guarantee).amounts:
            capacity = _like(model, siblings_change)
        if maximum is None and not any_capacity:
            maximum = model.maximum
        filled[path] = ShareDraft(capacity, maximum)
    return filled


def _like(model: Share, siblings_change: bool) -> Capacity | None:
    """Where siblings are fixed, a fraction becomes a weight: some of them may have no access."""
    if isinstance(model.guarantee, Mapping):
        return None
    if isinstance(model.guarantee, Vector):
        if ANY in model.guarantee.weights:
            return Weight(model.guarantee.weights[ANY])
        return model.guarantee.fractions.get(ANY, model.guarantee)
    if not siblings_change:
        return Weight(model.guarantee)
    return model.guarantee if model.weight is None else Weight(model.weight)


def _plain_vectors(capacities: dict[str, Capacity | None]) -> dict[str, Capacity | None]:
    """Vectors that all name the same resources, each with one figure, are just those figures."""
    vectors = {path: each for path, each in capacities.items() if isinstance(each, Vector)}
    named = {frozenset({**each.fractions, **each.weights}) for each in vectors.values()}
    if len(named) != 1 or any(isinstance(each, Mapping) for each in capacities.values()):
        return capacities
    plain: dict[str, Capacity | None] = {}
    for path, each in vectors.items():
        figures: set[Capacity] = {*each.fractions.values(), *map(Weight, each.weights.values())}
        if each.amounts or len(figures) > 1:
            return capacities
        plain[path] = figures.pop()
    return capacities | plain


def _mode(capacity: Capacity) -> str:
    if isinstance(capacity, Vector):
        return "a vector"
    if isinstance(capacity, Weight):
        return "a weight"
    return "absolute amounts" if isinstance(capacity, Mapping) else "a percentage"


def _divide(
    parent: str, partition: str, listed: Mapping[str, ShareDraft], may_mix: bool
) -> dict[str, Share]:
    """Turn siblings' capacities into shares. Those without one split what the others leave."""
    capacities = _plain_vectors({path: share.capacity for path, share in listed.items()})
    # A plain zero is at home in every mode.
    modes = {_mode(each): path for path, each in capacities.items() if each not in (None, 0.0)}
    if len(modes) > 1 and not may_mix:
        mixed = " and ".join(f"{path} has {mode}" for mode, path in modes.items())
        rule = f"its children's capacities{on_partition(partition)} must be of one kind"
        way = "`mixed_capacities: true` (XML: legacy-queue-mode.enabled false) lets them differ"
        raise invalid(f"{rule}, but {mixed}; {way}", parent)

    weights: dict[str, float] = {}
    guarantees: Mapping[str, Part]
    all_percent = modes.keys() == {"a percentage"} and None not in capacities.values()
    if len(modes) > 1 or "a vector" in modes or (may_mix and all_percent):
        guarantees, weights = _mixed(parent, partition, capacities)
    elif "absolute amounts" in modes:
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


def _mixed(
    parent: str, partition: str, capacities: Mapping[str, Capacity | None]
) -> tuple[Mapping[str, Part], dict[str, float]]:
    """Guarantees, and the weights that were divided out. Percentages may leave some over."""
    vectors = {path: as_vector(_as_part(each)) for path, each in capacities.items()}
    named: Counter[str] = Counter()
    for each in vectors.values():
        named.update(each.fractions)
    for name, own in named.items():
        if (total := own if name == ANY else own + named[ANY]) > 1 + SUM_TOLERANCE:
            what = "percentages" if name == ANY else f"percentages of {name}"
            rule = f"its children's {what}{on_partition(partition)} add up to {describe(total)}"
            raise invalid(f"{rule}, which is more than 100%", parent)
    if any(isinstance(each, Mapping | Vector) for each in capacities.values()):
        return {p: c if isinstance(c, Mapping) else vectors[p] for p, c in capacities.items()}, {}
    weights = {path: each.weight(ANY) for path, each in vectors.items() if each.weights}
    each_weighs = max(1 - named[ANY], 0.0) / (math.fsum(weights.values()) or 1.0)
    return {p: v.fraction(ANY) + v.weight(ANY) * each_weighs for p, v in vectors.items()}, weights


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
        for path, queue in config.queues_and_templates.items():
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
    def refuse_excess(what: str, part: Part, limit: str, most: Part) -> None:
        asked, caps = as_vector(part).amounts, as_vector(most).amounts
        for name in sorted(asked.keys() & caps.keys()):
            if asked[name] > caps[name] + 1e-9:
                have, cap = format_amount(name, asked[name]), format_amount(name, caps[name])
                rule = f"{what}{on_partition(partition)} ({name}={have}) is above {limit}"
                raise invalid(f"{rule} ({name}={cap})", queue.path)

    share = queue.share(partition)
    if not (isinstance(share.guarantee, float) and isinstance(share.maximum, float)):
        for each in config.lineage(queue.path):
            limit = "its maximum" if each is queue else f"the maximum of {each.path}"
            refuse_excess("its guarantee", share.guarantee, limit, each.share(partition).maximum)
            refuse_excess("its maximum", share.maximum, limit, each.share(partition).maximum)
    if isinstance(share.guarantee, Mapping):
        total: dict[str, float] = {}
        for child in queue.children:
            part = as_vector(config.queues[child].share(partition).guarantee).amounts
            total |= {name: total.get(name, 0.0) + amount for name, amount in part.items()}
        own = dict.fromkeys(total, 0.0) | dict(share.guarantee)
        refuse_excess("the sum of its children's guarantees", total, "its own", own)
