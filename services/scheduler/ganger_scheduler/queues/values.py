"""Numbers, names and capacities as both file forms spell them."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import TypeVar

from ganger.system.spelling import suggestion
from ganger.units import (
    format_amount,
    format_resources,
    parse_resources,
    resource_name,
    resource_order,
)
from ganger_scheduler.queues.draft import Capacity, Weight, invalid
from ganger_scheduler.queues.terms import ANY, Acl, Amounts, Part, Vector

T = TypeVar("T")
EVERYBODY = Acl(frozenset({ANY}))
MAX_WEIGHT = 10_000
MAX_LIST = 10_000

# Java, and so Hadoop, allows a type letter after a float.
_NUMBER = re.compile(r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:e[+-]?\d{1,2})?)[fd]?", re.ASCII)
_MEMORY_UNIT = re.compile(r"(?<=\d)\s*([kmgt])(?:i?b|i)\b", re.IGNORECASE)


def quoted(value: object) -> str:
    """A value for a message, cut short if it is long."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def split(text: str) -> list[str]:
    return [entry.strip() for entry in re.split(r"[,\n]", text) if entry.strip()]


def make_acl(users: list[str], groups: list[str]) -> Acl:
    return EVERYBODY if ANY in users + groups else Acl(frozenset(users), frozenset(groups))


def make_labels(labels: list[str]) -> frozenset[str]:
    return frozenset([ANY] if ANY in labels else labels)


def one_of(choices: Mapping[str, T]) -> Callable[[str], T]:
    """A parser for a word in any letter case, or for a Java class that has it as its name."""
    by_lower = {word.lower(): value for word, value in choices.items()}

    def parse(text: str) -> T:
        word = text.strip().rpartition(".")[2].lower()
        if word not in by_lower:
            hint = suggestion(word, choices)
            raise invalid(f"{quoted(text)} is not {' or '.join(choices)}{hint}")
        return by_lower[word]

    return parse


def _decimal(text: str) -> Decimal:
    if match := _NUMBER.fullmatch(text.strip().lower()):
        return Decimal(match[1])
    raise invalid(f"{quoted(text)} is not a number")


def parse_number(text: str) -> float:
    return float(_decimal(text))


def parse_integer(text: str) -> int:
    value = _decimal(text)
    if value != value.to_integral_value() or abs(value) >= 2**63:
        raise invalid(f"{quoted(text)} is not a whole number that fits 64 bits")
    return int(value)


def parse_priority(text: str) -> int:
    priority = parse_integer(text)
    if not -(2**31) <= priority < 2**31:
        raise invalid(f"priority {priority} does not fit 32 bits")
    return priority


def parse_percent(text: str) -> float:
    """A fraction, from `30` or `30%`."""
    percent = _decimal(text.strip().removesuffix("%"))
    if not 0 <= percent <= 100:
        raise invalid(f"{text.strip()} is outside 0 to 100")
    return float(percent / 100)


def parse_weight(text: str) -> Weight:
    weight = parse_number(text)
    if not 0 <= weight <= MAX_WEIGHT:
        raise invalid(f"weight {text.strip()} is outside 0 to {MAX_WEIGHT}")
    return Weight(weight)


def parse_vector(text: str) -> Amounts | Vector:
    """Read `[memory=10Gi,vcores=50%,gpu=2w]`, with or without its brackets."""
    absolute: list[str] = []
    fractions: dict[str, float] = {}
    weights: dict[str, float] = {}
    names: set[str] = set()
    for entry in filter(str.strip, text.strip().removeprefix("[").removesuffix("]").split(",")):
        written, _, figure = (part.strip() for part in entry.partition("="))
        if (name := resource_name(written)) in names:
            raise invalid(f"{name} is given twice in {quoted(text)}")
        names.add(name)
        if name in ("", ANY):
            raise invalid(f"{quoted(entry.strip())} does not start with the name of a resource")
        if figure.endswith("%"):
            fractions[name] = parse_percent(figure)
        elif figure.endswith(("w", "W")):
            weights[name] = parse_weight(figure[:-1]).value
        else:
            absolute.append(_MEMORY_UNIT.sub(lambda unit: f"{unit[1].upper()}i", entry))
    amounts = parse_resources(",".join(absolute))
    return Vector(amounts, fractions, weights) if fractions or weights else amounts


def parse_amounts(text: str) -> Amounts:
    if isinstance(amounts := parse_vector(text), Vector):
        raise invalid(f"{quoted(text)} has percentages or weights, and only amounts will do")
    return amounts


def parse_maximum(text: str) -> Part:
    part = parse_capacity(text)
    if isinstance(part, Weight) or (isinstance(part, Vector) and part.weights):
        raise invalid(f"{quoted(text)} has a weight, and a maximum takes percentages or amounts")
    return part


def parse_capacity(text: str) -> Capacity:
    if "=" in text or "[" in text:
        return parse_vector(text)
    if text.strip().lower().endswith("w"):
        return parse_weight(text.strip()[:-1])
    return parse_percent(text)


def exact(number: float, scale: int = 1) -> str:
    """The shortest plain digits that read back as this number."""
    return f"{(Decimal(repr(number)) * scale).normalize():f}"


def describe(part: Part) -> str:
    """A guarantee or a maximum, for people."""
    if isinstance(part, Vector):
        terms = {name: format_amount(name, amount) for name, amount in part.amounts.items()}
        terms |= {name: describe(fraction) for name, fraction in part.fractions.items()}
        terms |= {name: f"{weight:g}w" for name, weight in part.weights.items()}
        return terms.get(ANY) or ",".join(f"{name}={terms[name]}" for name in resource_order(terms))
    if isinstance(part, Mapping):
        return format_resources(part) or "nothing"
    return f"{round(part * 100, 4):g}%"


def on_partition(partition: str) -> str:
    return f" on partition {partition}" if partition else ""
