"""How a field of the model declares its keys. Readers, writers and messages all follow these."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from functools import cache, partial
from typing import Any, TypeVar

from ganger_scheduler.queues.kinds.xml import Entry
from ganger_scheduler.queues.kinds.yaml import Kind

T = TypeVar("T")


class Scope(Enum):
    """The queues that a setting acts on."""

    ALL = auto()
    CHILD = auto()
    """Every queue but the root."""
    PARENT = auto()
    CREATOR = auto()
    """A parent that creates queues."""
    LEAF = auto()
    """In YAML, the key on a parent is the default for each leaf below it."""


@dataclass(frozen=True)
class Xml:
    key: str
    """Without the capacity prefix or a queue's path. NAME stands for any user's."""
    read: Callable[[Entry], Any]
    """Gives None if the key is not set, and `NO_LIMIT` if it lifts a limit."""
    is_global: bool = False
    """Without a path, the key is the default for all queues."""
    yarn_default: Any = None
    """Where the model's default is another."""


@dataclass(frozen=True)
class Setting:
    key: str
    """In YAML."""
    kind: Kind
    """Reads, checks and writes the value in YAML."""
    xml: Xml | None
    scope: Scope
    inherited: bool


def setting(
    key: str,
    kind: Kind,
    xml: Xml | None = None,
    scope: Scope = Scope.ALL,
    *,
    inherited: bool = False,
    default: T,
) -> T:
    """A dataclass field that a queue file can set."""
    metadata = {Setting: Setting(key, kind, xml, scope, inherited)}
    if isinstance(default, dict):
        return field(default_factory=partial(copy, default), metadata=metadata)
    return field(default=default, metadata=metadata)


@cache
def settings_of(model: type, *scopes: Scope) -> dict[str, Setting]:
    """The settings of a class of the model, by field: those of these scopes, or else all."""
    found = {each.name: each.metadata[Setting] for each in fields(model) if each.metadata}
    return {name: each for name, each in found.items() if not scopes or each.scope in scopes}


def scopes_of(*, is_leaf: bool, creates: bool) -> tuple[Scope, ...]:
    """The scopes that a queue other than the root is in."""
    own = [Scope.LEAF] if is_leaf else [Scope.PARENT, Scope.CREATOR] if creates else [Scope.PARENT]
    return (Scope.ALL, Scope.CHILD, *own)
