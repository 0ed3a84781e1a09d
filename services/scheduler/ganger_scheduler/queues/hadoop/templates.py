"""YARN's two ways to create queues, legacy and flexible, as the keys of a parent's templates."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ganger_scheduler.queues.draft import MAX_DEPTH, Capacity, invalid
from ganger_scheduler.queues.kinds.xml import FLEXIBLE, Keys, parse_limit
from ganger_scheduler.queues.terms import LEAF_TEMPLATE, PARENT_TEMPLATE, TEMPLATE_NAMES
from ganger_scheduler.queues.values import parse_capacity, parse_integer, quoted

LEGACY = "auto-create-child-queue"
LEGACY_TEMPLATE = "leaf-queue-template"
TEMPLATE_STEMS = (
    f".{LEGACY_TEMPLATE}",
    *(f".{FLEXIBLE}.{kind}template" for kind in ("", "leaf-", "parent-")),
)
"""What stands between a parent's path and a key of its templates."""
DEFAULT_DEPTH = 2
_POLICY = "GuaranteedOrZeroCapacityOverTimePolicy"


class Template(NamedTuple):
    """Where a template's keys are found."""

    keys: Keys
    is_flexible: bool
    levels: int = 0
    """How many levels of queues may be created below one that is made from it."""


def templates_of(keys: Keys, path: str, own: Template | None) -> dict[str, Template]:
    """A queue's templates by name. `own` is given if the queue is itself a template."""
    if own:
        return _flexible(keys, path, own.levels)
    legacy, flexible = (keys.flag(f"{path}.{mode}.enabled") for mode in (LEGACY, FLEXIBLE))
    if legacy and flexible:
        raise invalid(f"set {LEGACY}.enabled or {FLEXIBLE}.enabled, not both", path)
    if legacy:
        stems = [f"{path}.{LEGACY_TEMPLATE}"]
        return {LEAF_TEMPLATE: Template(keys.redirected(f"{path}.{LEAF_TEMPLATE}", stems), False)}
    if not flexible:
        return {}
    for_all = keys.get(f"{FLEXIBLE}.maximum-queue-depth", _parse_depth)
    levels = keys.get(f"{path}.{FLEXIBLE}.maximum-queue-depth", _parse_depth)
    return _flexible(keys, path, levels or for_all or DEFAULT_DEPTH)


def _parse_depth(text: str) -> int:
    if not 1 <= (depth := parse_integer(text)) <= MAX_DEPTH:
        raise invalid(f"{depth} is outside 1 to {MAX_DEPTH}")
    return depth


def _flexible(keys: Keys, path: str, levels: int) -> dict[str, Template]:
    """A key for leaves or parents beats one for both, and then the fewest wildcards win."""
    parts = ["*" if part in TEMPLATE_NAMES else part for part in path.split(".")]
    kept = range(len(parts), 0, -1)
    paths = dict.fromkeys(".".join(parts[:n] + ["*"] * (len(parts) - n)) for n in kept)

    def template(name: str, kind: str, below: int) -> Template:
        stems = [f"{p}.{FLEXIBLE}.{k}" for k in (f"{kind}-template", "template") for p in paths]
        return Template(keys.redirected(f"{path}.{name}", stems), True, below)

    found = {LEAF_TEMPLATE: template(LEAF_TEMPLATE, "leaf", 0)} if levels else {}
    if levels > 1:
        found[PARENT_TEMPLATE] = template(PARENT_TEMPLATE, "parent", levels - 1)
    return found


def creation_limits(keys: Keys, path: str, templates: Mapping[str, Template]) -> dict[str, Any]:
    """The settings of a parent that come from other keys than their own."""
    found: dict[str, Any] = {}
    removal = f"{FLEXIBLE}.queue-auto-removal.enable"
    flags = [each.keys.flag(f"{path}.{name}.{removal}") for name, each in templates.items()]
    if False in (keys.flag(f"{path}.{removal}"), *flags):
        found["queue_expiry"] = None
    if templates[LEAF_TEMPLATE].is_flexible:
        return found
    keys.get(f"{path}.{LEGACY}.management-policy", _check_policy)
    limits = [keys.get(f"{path}.{LEGACY}.max-queues", parse_limit)]
    if keys.flag(key := f"{path}.{LEGACY}.fail-on-exceeding-parent-capacity"):
        each = keys.get(f"{path}.{LEGACY_TEMPLATE}.capacity", parse_capacity)
        limits.append(_how_many_fit(key, each, keys.get(f"{path}.capacity", parse_capacity)))
    if given := [limit for limit in limits if limit is not None]:
        found["max_queues"] = min(given)
    return found


def _check_policy(text: str) -> None:
    if text.rpartition(".")[2] != _POLICY:
        raise invalid(f"{quoted(text)} cannot be run: only {_POLICY} is known")


def _how_many_fit(key: str, each: Capacity | None, parent: Capacity | None) -> int | None:
    if each is None or isinstance(each, float):
        return math.floor(1 / each + 1e-6) if each else None
    if isinstance(each, Mapping) and isinstance(parent, Mapping):
        counts = [parent.get(name, 0.0) / amount for name, amount in each.items() if amount]
        return math.floor(min(counts) + 1e-6) if counts else None
    raise invalid(f"{key}: it needs a template with a percentage, or amounts here and there")


def refuse_named_keys(
    keys: Keys, path: str, listed: Collection[str], known: Collection[str]
) -> None:
    """YARN applies a key under a flexible queue's own path. To drop one could leave it open."""
    for rest in keys.names(f"{path}.", ""):
        name, _, setting = rest.partition(".")
        if rest in known or name in ("*", FLEXIBLE, LEGACY_TEMPLATE) or f"{path}.{name}" in listed:
            continue
        # A lone state stops a queue that the same file drops.
        if setting.startswith(f"{FLEXIBLE}.") or (setting in known and setting != "state"):
            rule = "a created queue takes only its template's keys"
            raise invalid(f"{path}.{rest}: {rule}; list {name} in {path}.queues, or remove the key")
