"""A pod template, opened: its containers by name, and what each asks for."""

from typing import NamedTuple

from ganger_jobs.documents.fields import Fields
from ganger_jobs.documents.resources import Amounts, read_requests

MAX_CONTAINERS = 32


class Template(NamedTuple):
    """The parts of a pod template that every runtime reads."""

    replica_type: str
    fields: Fields
    pod: Fields
    """The template's `spec`."""
    regular: dict[str, Fields]
    """The containers by name, the main one first."""
    initial: dict[str, Fields]
    amounts: dict[str, tuple[Amounts, Amounts]]
    """Each container's requests and limits."""


def open_template(replica_type: str, group: Fields, main: str, *, needs_names: bool) -> Template:
    """`main` names the main container, or is empty for the first.

    Unless `needs_names`, a container that is alone in its list may have no name.
    """
    fields = group.child("template", required=True)
    pod = fields.child("spec", required=True)
    regular, initial = _containers(pod, needs_names=needs_names)
    regular = _main_first(regular, main, pod)
    amounts = {
        name: read_requests(container.child("resources"))
        for name, container in (regular | initial).items()
    }
    return Template(replica_type, fields, pod, regular, initial, amounts)


def _containers(pod: Fields, *, needs_names: bool) -> tuple[dict[str, Fields], dict[str, Fields]]:
    regular: dict[str, Fields] = {}
    initial: dict[str, Fields] = {}
    for key, named in (("containers", regular), ("initContainers", initial)):
        entries = pod.children(key, required=named is regular)
        if len(entries) > MAX_CONTAINERS:
            raise pod.error(f"has more than the limit of {MAX_CONTAINERS} containers", key)
        for fields in entries:
            name = fields.word("name", required=needs_names or len(entries) > 1) or key
            if name in regular or name in initial:
                raise fields.error(f"another container is named {name!r} too", "name")
            named[name] = fields
    return regular, initial


def _main_first(regular: dict[str, Fields], main: str, pod: Fields) -> dict[str, Fields]:
    if main in regular:
        return {main: regular[main]} | regular
    if main:
        if len(regular) > 1:
            raise pod.error(f"the main container must be named {main!r}", "containers")
        (only,) = regular.values()
        only.warn(f"taken as the main container, which Kubeflow names {main!r}")
    return regular
