"""Amounts of resources as whole numbers, so that sums are exact."""

from collections import defaultdict
from collections.abc import Mapping

from ganger.units import format_amount, format_resources

ONE = 10**6
"""One core, one MiB or one GPU."""
GPU = "gpu"
MEMORY = "memory"
PORTS = "<ports>"
"""Counted on nodes like any resource, and never in a queue's share."""
SMALL_TASKS = "<small-task slots>"
"""Likewise. A task takes one if it asks for so little that a node would hold any number."""
MAX_SMALL_TASKS = 2000
NODE_COUNTS = (PORTS, SMALL_TASKS)

Ask = tuple[tuple[str, int], ...]
"""What is asked for, by resource name. No amount is zero."""
Tally = defaultdict[str, int]


def exact(amount: float) -> int:
    return max(1, round(amount * ONE)) if amount > 0 else 0


def tally() -> Tally:
    return defaultdict(int)


def add(total: Tally, ask: Ask, times: int = 1) -> None:
    for name, amount in ask:
        total[name] += amount * times


def public(amounts: Mapping[str, float]) -> dict[str, float]:
    return {name: n / ONE for name, n in amounts.items() if n and name not in NODE_COUNTS}


def describe(ask: Ask) -> str:
    return format_resources(public(dict(ask))) or "nothing"


def figure(name: str, amount: float) -> str:
    """One amount for a message, such as `gpu=4`."""
    if name in NODE_COUNTS:
        return f"{name.strip('<>')}={amount / ONE:g}"
    return f"{name}={format_amount(name, max(amount, 0) / ONE)}"
