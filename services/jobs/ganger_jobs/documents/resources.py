"""Requests and limits, by Kubernetes' rules."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal

from ganger.errors import GangerError
from ganger.limits import MAX_AMOUNT, MAX_RESOURCE_NAMES
from ganger.units import MIB, parse_quantity, resource_name
from ganger_jobs.documents.fields import Fields

Amounts = dict[str, Decimal]
"""By Ganger's name for each resource. Exact, and with memory in bytes."""

_NOT_SCHEDULED = ("ephemeral-storage", "hugepages-")


def read_quantity(fields: Fields, key: str) -> Decimal:
    value = fields.raw(key)
    try:
        return parse_quantity(repr(value) if isinstance(value, float) else fields.text(key))
    except GangerError as error:
        if isinstance(value, bool | dict | list):
            raise
        raise fields.error(f"{error.message:.200}", key) from None


def read_amounts(fields: Fields) -> Amounts:
    if len(fields.data) > MAX_RESOURCE_NAMES:
        raise fields.error(f"has more than the limit of {MAX_RESOURCE_NAMES} resources")
    amounts: Amounts = {}
    for key, value in fields.data.items():
        if value is None or key.startswith(_NOT_SCHEDULED):
            continue
        name, amount = resource_name(key), read_quantity(fields, key)
        if not name or not name.isprintable():
            raise fields.error(f"{key!r} is not the name of a resource")
        if name in amounts:
            raise fields.error(f"is a second amount of {name}", key)
        if amount > MAX_AMOUNT * (MIB if name == "memory" else 1):
            raise fields.error("is more than any machine has", key)
        if name == "gpu" and amount > 1 and amount % 1:
            raise fields.error(f"must be whole GPUs or a part of one, not {amount}", key)
        if name == "memory" and 0 < amount < MIB:
            fields.obstacle(
                f"{value} means {amount.normalize():f} bytes: did you mean Mi or Gi?", key
            )
        amounts[name] = amount
    return amounts


def read_requests(resources: Fields) -> tuple[Amounts, Amounts]:
    """A container's requests, where one that is missing equals the limit; and its limits."""
    limits = read_amounts(resources.child("limits"))
    requests = limits | read_amounts(resources.child("requests"))
    for name, limit in limits.items():
        if requests[name] > limit:
            shown = "cpu" if name == "vcores" else name
            raise resources.error(f"the request for {shown} is above its limit", "requests")
        if name == "gpu" and requests[name] != limit:
            raise resources.error("the request for GPUs must equal their limit", "requests")
    return requests, limits


def pod_requests(
    containers: Iterable[Amounts], init_containers: Iterable[tuple[Amounts, bool]]
) -> Amounts:
    """The most that the pod needs at any one time. Each init container says if it is a sidecar."""
    running: Amounts = {}
    peak: Amounts = {}
    for requests, sidecar in init_containers:
        during = _sum(running, requests)
        peak = _larger(peak, during)
        if sidecar:
            running = during
    for requests in containers:
        running = _sum(running, requests)
    return _larger(peak, running)


def in_ganger_units(amounts: Amounts) -> dict[str, float]:
    """Memory in whole MiB and the rest in thousandths, rounded up."""
    return {
        name: math.ceil(amount / MIB) if name == "memory" else math.ceil(amount * 1000) / 1000
        for name, amount in amounts.items()
    }


def with_defaults(resources: dict[str, float], per_gpu: Mapping[str, float]) -> dict[str, float]:
    """Give a replica with GPUs the site's CPU and memory for each, where it asks for none."""
    gpus = resources.get("gpu")
    defaults = {name: round(each * gpus, 3) for name, each in per_gpu.items()} if gpus else {}
    return defaults | resources


def _sum(first: Amounts, second: Amounts) -> Amounts:
    return first | {name: first.get(name, 0) + amount for name, amount in second.items()}


def _larger(first: Amounts, second: Amounts) -> Amounts:
    return first | {name: max(first.get(name, amount), amount) for name, amount in second.items()}
