"""Ideal shares: what each queue, and each user of a leaf, would hold if room were dealt anew.

Each resource is dealt by itself, on the use that there will be once present claims are met.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ganger_scheduler.engine.limits import is_eager, user_ceiling, weight
from ganger_scheduler.engine.state.accounts import Account
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.partitions import Pool
from ganger_scheduler.queues import ROOT


class Dealer:
    """The least and the most that each queue can be dealt of one resource."""

    def __init__(self, cluster: Cluster, pool: Pool, name: str) -> None:
        self._name = name
        self._root = pool.accounts[ROOT]
        self._least: dict[Account, float] = {}
        self._most: dict[Account, float] = {}
        self._children: defaultdict[Account | None, list[Account]] = defaultdict(list)
        """Only those that have or want something, since the rest get nothing."""
        least, most = self._least, self._most
        for account in reversed(pool.accounts.values()):
            use, guarantee = account.used[name] + account.shift[name], account.guarantee[name]
            kept, wanted = 0.0, float(use)
            if children := self._children.get(account):
                kept = sum([least[child] for child in children])
                wanted = sum([most[child] for child in children])
            elif account.lines and use < guarantee:
                # Nobody evicts in order to pass a guarantee.
                wanted = min(guarantee, use + _pending(cluster, account, name))
            elif not use:
                continue
            if account.queue.preemption_disabled and not account.children:
                kept = use
            least[account] = low = max(use if use < guarantee else guarantee, kept)
            most[account] = max(low, min(wanted, account.maximum[name]))
            self._children[account.parent].append(account)

    def deal(self, total: float) -> Iterator[tuple[Account, float]]:
        """Deal out `total` down the tree, and give the leaves' ideal shares."""
        return self._deal(self._root, total)

    def _deal(self, parent: Account, total: float) -> Iterator[tuple[Account, float]]:
        children = self._children[parent][::-1]
        tops = [self._most[child] for child in children]
        weights: list[float] = [child.guarantee[self._name] for child in children]
        shares = _fill(total, [self._least[child] for child in children], tops, weights)
        if not all(weights):
            shares = _fill(total, shares, tops, [float(not each) for each in weights])
        for child, share in zip(children, shares, strict=True):
            if child.children:
                yield from self._deal(child, share)
            else:
                yield child, share


def fair_user_limit(cluster: Cluster, leaf: Account, name: str) -> float:
    """The limit for a user of weight 1, were the leaf's use shared among all who want it."""
    eager = {line.user for line in leaf.lines if is_eager(cluster, line)}
    total = leaf.later(name)
    content = sorted(
        (usage.later(name) / (weight(leaf, user) or 1), usage.later(name), weight(leaf, user))
        for user, usage in leaf.users.items()
        if user not in eager
    )
    left, weights = total, sum(weight(leaf, user) for user in eager) + sum(c[2] for c in content)
    for level, use, share in content:
        if level * weights >= left:
            break
        left, weights = left - use, weights - share
    floor = max(leaf.guarantee[name], total) * leaf.queue.minimum_user_limit_percent / 100
    return min(user_ceiling(leaf, name), max(left / weights if weights > 0 else total, floor))


def _pending(cluster: Cluster, leaf: Account, name: str) -> float:
    """What waits in a leaf, as far as user limits would admit it."""
    wanted: defaultdict[str, float] = defaultdict(float)
    first: dict[str, int] = {}
    for line in leaf.lines:
        if is_eager(cluster, line):
            amount = dict(line.unit.asks[leaf.pool.name]).get(name, 0)
            wanted[line.user] += amount * line.volume
            first[line.user] = max(amount, first.get(line.user, 0))
    total = 0.0
    for user, amount_wanted in wanted.items():
        held = leaf.users[user].later(name) if user in leaf.users else 0
        ceiling = user_ceiling(leaf, name, first[user]) * (weight(leaf, user) or 1e-9)
        total += min(amount_wanted, max(ceiling - held, first[user]))
    return total


def _fill(
    total: float, lows: list[float], highs: Sequence[float], weights: Sequence[float]
) -> list[float]:
    """Raise the shares that are lowest for their weight, up to the total or their tops."""
    left = total - sum(lows)
    bends = sorted(
        bend
        for low, high, each in zip(lows, highs, weights, strict=True)
        if each and high > low
        for bend in ((low / each, each), (high / each, -each))
    )
    if left <= 0 or not bends:
        return lows
    level = slope = 0.0
    for at, change in bends:
        if slope * (at - level) >= left:
            level += left / slope
            break
        left -= slope * (at - level)
        level, slope = at, slope + change
    return [
        min(high, max(low, level * each))
        for low, high, each in zip(lows, highs, weights, strict=True)
    ]
