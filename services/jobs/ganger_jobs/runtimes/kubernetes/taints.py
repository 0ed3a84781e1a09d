"""Tolerations as a selector: the sets of taints that a pod's node may have."""

from collections.abc import Iterable
from typing import NamedTuple

from ganger_jobs.documents.fields import Fields

_EFFECTS = ("NoSchedule", "NoExecute")


class Toleration(NamedTuple):
    key: str
    value: str | None
    """None for any."""
    effect: str

    def covers(self, taint: str) -> bool:
        pair, _, effect = taint.rpartition(":")
        key, _, value = pair.partition("=")
        return self.key in ("", key) and self.value in (None, value) and self.effect in ("", effect)


def tolerated(pod: Fields, resources: Iterable[str], known: Iterable[str]) -> tuple[str, ...]:
    """Of the `known` sets, and of single taints that the tolerations spell out.

    As in most clusters, a pod that asks for a device tolerates the taint that is named after it.
    """
    tolerations = [Toleration(name, None, "NoSchedule") for name in resources if "/" in name]
    for entry in pod.children("tolerations"):
        value = None if entry.text("operator") == "Exists" else entry.text("value")
        tolerations.append(Toleration(entry.text("key"), value, entry.text("effect")))
    spelt_out = (
        f"{each.key}={each.value or ''}:{effect}"
        for each in tolerations
        for effect in _EFFECTS
        if each.key
    )

    def is_tolerated(taints: str) -> bool:
        return all(any(each.covers(taint) for each in tolerations) for taint in taints.split(","))

    return ("", *filter(is_tolerated, sorted({*known, *spelt_out} - {""})))
