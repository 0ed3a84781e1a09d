"""Kubernetes' strategic merge, for the parts of a pod template that a TrainJob can override."""

from collections.abc import Iterable

from ganger.units import resource_name
from ganger_jobs.documents.assembled import Assembled
from ganger_jobs.documents.fields import Fields

_MERGED_ITEMS = ("containers", "initContainers")
_ITEM_KEYS = {
    **dict.fromkeys((*_MERGED_ITEMS, "env", "imagePullSecrets", "volumes"), "name"),
    "volumeMounts": "mountPath",
}
"""The lists that are merged, with the field that tells their items apart."""


def copied(fields: Fields, leaving_out: Iterable[str] = ()) -> Assembled:
    """The top level alone, which may then be changed."""
    copy = Assembled(fields.place_of(), fields.data)
    for key in leaving_out:
        copy.pop(key, None)
    return copy


def merged(base: Fields, patch: Fields, leaving_out: Iterable[str] = ()) -> Assembled:
    """`base` with the fields of `patch`, less some."""
    result = copied(base if base.data else patch, () if base.data else patch.data)
    for key, value in patch.data.items():
        if value is None or key in leaving_out:
            continue
        if key in _ITEM_KEYS:
            value = merged_items(base, key, patch.children(key))
        elif isinstance(value, dict) and base.has(key):
            value = merged(base.child(key), patch.child(key))
        result.put(key, value, patch.place_of(key))
    return result


def merged_items(base: Fields, key: str, patches: Iterable[Fields]) -> list[Assembled]:
    """The list at `key`, in which each of `patches` replaces its like, or else goes last."""
    identity, items = _ITEM_KEYS[key], base.children(key)
    result = list(map(copied, items))
    positions = {item.word(identity): position for position, item in enumerate(items)}
    for patch in patches:
        position = positions.get(name := patch.word(identity, required=True))
        if position is not None:
            whole = key not in _MERGED_ITEMS
            result[position] = copied(patch) if whole else merged(items[position], patch)
        elif key in _MERGED_ITEMS and not patch.has("image"):
            known = f", only {', '.join(positions)}" if positions else ""
            raise patch.error(f"the runtime's pod has no {name!r} among its {key}{known}", "name")
        else:
            result.append(copied(patch))
    return result


def merged_resources(base: Fields, patch: Fields) -> Assembled:
    """A resource that `patch` names loses both its old request and limit, which might conflict."""
    sides = ("requests", "limits")
    named = {resource_name(key) for side in sides for key in patch.child(side).data}
    kept = Assembled(patch.place_of(), copied(base))
    for side in filter(base.has, sides):
        amounts = base.child(side)
        kept[side] = copied(amounts, [key for key in amounts.data if resource_name(key) in named])
    return merged(opened(kept, base), patch)


def opened(data: Assembled, beside: Fields) -> Fields:
    """For reading it, with the same notes as `beside`."""
    return Fields(data, "", beside.notes)
