"""Sharing out a parent's guarantee and maximum among its children, resource by resource."""

from collections.abc import Collection, Mapping

from ganger_scheduler.queues.terms import Bounds, Part, Share, Vector, as_vector


def divide(
    whole: Bounds, shares: Mapping[str, Share], created: Collection[str] | None = None
) -> dict[str, Bounds]:
    """`created` names the children that were made for jobs, if the parent makes any."""
    asked = {path: _capacity(share, created is not None) for path, share in shares.items()}
    guarantees = {
        name: _guarantees(name, have, asked, created or ())
        for name, have in whole.guarantee.items()
    }
    divided = {}
    for path, share in shares.items():
        most = {name: _maximum(share.maximum, name, have) for name, have in whole.maximum.items()}
        least = {name: min(guarantees[name][path], most[name]) for name in most}
        divided[path] = Bounds(least, most)
    return divided


def _capacity(share: Share, siblings_change: bool) -> Vector:
    if siblings_change and share.weight is not None:
        return Vector.of_weight(share.weight)
    return as_vector(share.guarantee)


def _guarantees(
    name: str, have: float, asked: Mapping[str, Vector], created: Collection[str]
) -> dict[str, float]:
    """YARN's order: amounts, then percentages of what is left, and then weights of the rest.

    Amounts that cannot be met shrink in proportion. So do created queues' percentages, to what the
    listed queues leave.
    """
    amounts = {path: each.amounts.get(name, 0.0) for path, each in asked.items()}
    fractions = {path: each.fraction(name) for path, each in asked.items()}
    weights = {path: each.weight(name) for path, each in asked.items()}

    total = sum(amounts.values())
    scale = have / total if total > have else 1.0
    left = max(have - total, 0.0)
    wanted = sum(fractions[path] for path in created)
    free = max(1 - (sum(fractions.values()) - wanted), 0.0)
    if wanted > free:
        fractions |= {path: fractions[path] * free / wanted for path in created}
    per_weight = left * max(1 - sum(fractions.values()), 0.0) / (sum(weights.values()) or 1.0)
    return {
        path: amounts[path] * scale + fractions[path] * left + weights[path] * per_weight
        for path in asked
    }


def _maximum(part: Part, name: str, have: float) -> float:
    if isinstance(part, Vector):
        return min(part.amounts.get(name, have), part.fractions.get(name, 1.0) * have)
    return min(have, part.get(name, have)) if isinstance(part, Mapping) else part * have
