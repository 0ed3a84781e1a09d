"""Reading the values of capacity-scheduler keys, and remembering which keys were read."""

import re
from collections.abc import Callable
from typing import TypeVar

from ganger_scheduler.queues.draft import invalid, located
from ganger_scheduler.queues.hadoop.properties import PREFIX, Properties
from ganger_scheduler.queues.model import ANY, Acl, Amounts, PriorityRule, QueueMapping
from ganger_scheduler.queues.values import (
    make_acl,
    parse_integer,
    parse_maximum,
    parse_priority,
    quoted,
    split,
)

T = TypeVar("T")


class Keys:
    """Properties by key. A key is given without the capacity prefix, unless it starts `yarn.`."""

    def __init__(self, properties: Properties) -> None:
        self._properties = properties
        self.warnings = list(dict.fromkeys(properties.warnings))
        self.read: dict[str, str] = {}
        """The value of each full key that has been read."""

    @property
    def short_keys(self) -> list[str]:
        return [key.removeprefix(PREFIX) for key in self._properties.raw if key.startswith(PREFIX)]

    @property
    def other_keys(self) -> list[str]:
        return [key for key in self._properties.raw if not key.startswith(PREFIX)]

    @property
    def in_effect(self) -> dict[str, str]:
        """The full keys that have been read, with their values, in the file's order."""
        return {key: self.read[key] for key in self._properties.raw if key in self.read}

    @property
    def unread(self) -> list[str]:
        """Full keys."""
        return [
            k for k, value in self._properties.raw.items() if k not in self.read and value.strip()
        ]

    def text(self, key: str) -> str | None:
        """The value as it is, spaces and all."""
        full = key if key.startswith("yarn.") else PREFIX + key
        if full in self._properties.raw and full not in self.read:
            with located(key):
                self.read[full] = self._properties.get(full) or ""
        return self.read.get(full) or None

    def get(self, key: str, parse: Callable[[str], T]) -> T | None:
        text = (self.text(key) or "").strip()
        if not text:
            return None
        with located(key):
            return parse(text)

    def first(self, parse: Callable[[str], T], *keys: str) -> T | None:
        """The value of the first of these keys that is set."""
        values = [self.get(key, parse) for key in keys]
        return next((value for value in values if value is not None), None)

    def flag(self, key: str) -> bool | None:
        text = self.get(key, str.lower)
        if text not in (None, "true", "false"):
            self.warnings.append(f"{key} is ignored: {quoted(text)} is neither true nor false")
            return None
        return None if text is None else text == "true"

    def acl(self, key: str) -> Acl | None:
        text = self.text(key)
        if text is None:
            return None
        users, _, groups = text.partition(" ")
        acl = make_acl(split(users), split(groups))
        if acl.groups and (users.endswith(",") or users.isspace()):
            names = ", ".join(sorted(acl.groups))
            self.warnings.append(f"{key}: what follows the first space is read as groups: {names}")
        return acl


def parse_limit(text: str) -> int | None:
    """A whole number, of which a negative one means that none is set."""
    limit = parse_integer(text)
    return None if limit < 0 else limit


def parse_default_maximum(text: str) -> float | Amounts:
    return 1.0 if re.fullmatch(r"-1(\.0*)?", text) else parse_maximum(text)


def parse_mappings(text: str) -> tuple[QueueMapping, ...]:
    mappings = []
    for entry in split(text):
        parts = [part.strip() for part in entry.split(":")]
        if len(parts) != 3 or parts[0].lower() not in ("u", "g") or not all(parts):
            raise invalid(f"{quoted(entry)} is not u:USER:QUEUE or g:GROUP:QUEUE")
        kind, name, queue = parts
        names = [ANY if name == "%user" else name]
        who = make_acl(names, []) if kind.lower() == "u" else make_acl([], names)
        mappings.append(QueueMapping(who, queue))
    return tuple(mappings)


def parse_priority_rules(text: str) -> tuple[PriorityRule, ...]:
    """Read `[user=a,b group=c max_priority=5 default_priority=2] [...]`. A lone * sets no rule."""
    if text == ANY:
        return ()
    rules = []
    for entry in filter(None, (each.strip(", \t\r\n") for each in text.split("]"))):
        fields = dict(field.partition("=")[::2] for field in entry.removeprefix("[").split())
        known = {"user", "group", "max_priority", "default_priority"}
        if "max_priority" not in fields or fields.keys() - known:
            example = "[user=NAME group=NAME max_priority=5 default_priority=2]"
            raise invalid(f"{quoted(entry)} is not like {example}")
        who = make_acl(split(fields.get("user", "")), split(fields.get("group", "")))
        default = (
            parse_priority(fields["default_priority"]) if "default_priority" in fields else None
        )
        rules.append(PriorityRule(who, parse_priority(fields["max_priority"]), default))
    return tuple(rules)
