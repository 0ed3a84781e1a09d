"""Amounts and lengths of time as people write them."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

from ganger.errors import GangerError, invalid
from ganger.limits import MAX_AMOUNT

MIB = 2**20

_SUFFIXES = {
    **{s: Decimal(1000) ** power for power, s in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{s}i": Decimal(1024) ** power for power, s in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"\+?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2}|[a-zA-Z]*)", re.ASCII)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d{1,12}(?:\.\d+)?)\s*(ms|[smhd])\s*", re.ASCII)
_BARE_NUMBER = re.compile(r"\d{1,12}(\.\d+)?", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,6})-)?(\d{1,6})(?::(\d\d?))?(?::(\d\d?))?", re.ASCII)
BARE_MEMORY = re.compile(r"(?<![^\s,\[])mem(?:ory)?\s*=\s*(\d+\.?\d*)(?=\s*(?:[,\]]|$))", re.I)
_RESOURCE_NAMES = {
    "cpu": "vcores",
    "cpus": "vcores",
    "vcores": "vcores",
    "mem": "memory",
    "memory": "memory",
    "memory-mb": "memory",
    "gpu": "gpu",
    "gpus": "gpu",
    "nvidia.com/gpu": "gpu",
    "yarn.io/gpu": "gpu",
}


def parse_quantity(text: str) -> Decimal:
    """Read a Kubernetes quantity, such as `500m`, `16Gi` or `1e9`."""
    if match := _QUANTITY.fullmatch(text.strip()):
        number, suffix = match.groups()
        if suffix in _SUFFIXES:
            return Decimal(number) * _SUFFIXES[suffix]
        if suffix[-1].isdigit():
            return Decimal(number + suffix)
    raise invalid(f"{text!r} is not a quantity: write it like 2, 500m, 512Mi or 16G")


def resource_name(name: str) -> str:
    """Ganger's name for a resource: `cpu` is `vcores`, and a custom name is itself."""
    return _RESOURCE_NAMES.get(name.strip().lower(), name.strip())


def parse_amount(name: str, text: str) -> float:
    """Read an amount of one resource. Memory is returned in MiB, which a bare number means too."""
    amount = parse_quantity(text)
    if name == "memory":
        if text.strip()[-1] in "num":
            raise invalid(f"memory {text!r} would be a fraction of a byte: did you mean Mi?")
        amount = Decimal(math.ceil(amount / MIB if text.strip()[-1].isalpha() else amount))
    if amount > MAX_AMOUNT:
        raise invalid(f"{name} {text!r} is above the limit of {MAX_AMOUNT:,}")
    return float(amount)


def parse_resources(text: str) -> dict[str, float]:
    """Read a list like `vcores=8,memory=16Gi,gpu=2`."""
    resources: dict[str, float] = {}
    for entry in filter(str.strip, text.split(",")):
        written, equals, amount = entry.partition("=")
        name = resource_name(written)
        if not name or not equals:
            raise invalid(f"{entry.strip()!r} is not NAME=AMOUNT, as in vcores=8,memory=16Gi")
        if name in resources:
            raise invalid(f"{name} is given twice in {text!r}")
        resources[name] = parse_amount(name, amount)
    return resources


def require_memory_unit(resources: str) -> None:
    """Refuse a list in which a bare amount of memory is small enough to be meant as GiB."""
    for number in BARE_MEMORY.findall(resources):
        if 0 < float(number) < 1024:
            raise invalid(f"memory {number} has no unit: write {number}Gi or {number}Mi")


def parse_duration(text: str) -> float:
    """Read seconds from `90`, `30s`, `1h30m` and the like."""
    spelled = text.strip().lower()
    if spelled.replace(".", "", 1).isdigit():
        spelled += "s"
    if not spelled or _DURATION_PART.sub("", spelled):
        raise invalid(f"{text!r} is not a length of time: write it like 30s, 10m or 1h30m")
    return sum(float(n) * _SECONDS[unit] for n, unit in _DURATION_PART.findall(spelled))


def parse_long_duration(text: str, *likely_units: str) -> float:
    """Read a length of time whose bare number could be meant in these units, such as "minutes".

    Slurm's `4:00:00`, `2-12` and `2-12:30:00` are understood. Its `1:30`, 90 seconds, is refused.
    """
    spelled = text.strip()
    if _BARE_NUMBER.fullmatch(spelled):
        if not float(spelled):
            return 0
        spellings = (f"{spelled}{unit[0]} for {unit}" for unit in (*likely_units, "seconds"))
        raise invalid(f"{spelled} has no unit: write {', or '.join(spellings)}")
    if not (clock := _CLOCK.fullmatch(spelled)):
        return parse_duration(text)
    days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
    if clock[1] is None and clock[4] is None:
        either = f"{hours}h{minutes}m or {hours}m{minutes}s"
        raise invalid(f"{spelled} could be in hours or in minutes: write {either}")
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def parse_moment(name: str, text: str, now: float) -> float:
    """Read a Unix time from how long ago it was, or from a local date or time."""
    spelled = text.strip().upper()
    if spelled == "NOW":
        return now
    # A bare number could be seconds, days or a year.
    if not spelled.replace(".", "").isdigit():
        with suppress(GangerError):
            return max(now - parse_duration(spelled), 0)
        with suppress(ValueError, OverflowError):
            return max(datetime.fromisoformat(spelled).astimezone().timestamp(), 0)
    raise invalid(
        f"{name} {text[:80]!r} is neither a length of time, like 12h or 30d, "
        "nor a date, like 2025-03-01 or '2025-03-01 09:30'"
    )


def format_amount(name: str, amount: float) -> str:
    if name != "memory":
        return f"{round(amount, 3):.15g}"
    power = min(2, int(math.log(max(amount, 1), 1024) + 1e-9))
    return f"{round(amount / 1024**power, 1):.15g}{'MGT'[power]}i"


def format_bytes(count: int) -> str:
    """A size for people to read, such as `900 B` or `1.5 MiB`."""
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{round(count / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def resource_order(names: Collection[str]) -> list[str]:
    """The usual three first, then the rest by name."""
    usual = [name for name in ("vcores", "memory", "gpu") if name in names]
    return usual + sorted(set(names) - set(usual))


def format_resources(resources: Mapping[str, float]) -> str:
    """Write resources as `parse_resources` reads them."""
    names = resource_order(resources)
    return ",".join(f"{name}={format_amount(name, resources[name])}" for name in names)


def format_duration(seconds: float) -> str:
    """Write a length of time in its two largest units, such as `1h30m`."""
    if round(seconds, 1) < 60:
        return f"{round(seconds, 1):g}s"
    whole = max(int(seconds), 60)
    parts = [(whole // 86400, "d"), (whole // 3600 % 24, "h"), (whole // 60 % 60, "m")]
    parts.append((whole % 60, "s"))
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)
