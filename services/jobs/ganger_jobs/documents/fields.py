"""Typed access to a document's fields. It knows each one's path, and which nobody read."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, TypeVar

from ganger.errors import GangerError, Reason
from ganger.system.spelling import likely
from ganger_jobs.documents.assembled import Assembled, Place
from ganger_jobs.documents.ignored import is_harmless, why_refused

MAX_INTEGER = 2**31 - 1
MAX_LIST_ITEMS = 10_000
MAX_WORD_LENGTH = 4_096
_MAX_NAMED = 100
_MAX_PATH_SHOWN = 300
_MAX_MESSAGE = 1_000
_INTEGER = re.compile(r"\s*[+-]?\d{1,18}\s*", re.ASCII)
_Choice = TypeVar("_Choice", bound=str)


class Notes:
    """What there is to say about one document."""

    def __init__(self, source: str, reason: Reason, *, to_run: bool = True) -> None:
        self.source = source
        self.reason = reason
        self.to_run = to_run
        self.warnings: list[str] = []
        self.opened: list[Fields] = []
        self.reported: set[Place] = set()
        """The places of unknown fields, of which enough has been said."""

    def finish(self) -> list[str]:
        """All the warnings, of which the last names the harmless fields that had no effect."""
        unread: dict[Place, None] = {}
        for fields, key in self._unread():
            if fields.place_of(key) in self.reported:
                continue
            if not is_harmless(key, fields.path):
                fields.obstacle(why_refused(key), key)
            elif len(unread) < _MAX_NAMED:
                unread[fields.place_of(key)] = None
            elif len(unread) == _MAX_NAMED:
                unread[Place(fields.source, "and more")] = None
        warnings = list(dict.fromkeys(self.warnings))
        if len(warnings) > _MAX_NAMED:
            warnings[_MAX_NAMED:] = [f"{self.source}: {len(warnings) - _MAX_NAMED:,} more warnings"]
        for source in dict.fromkeys(place.source for place in unread):
            paths = (place.path for place in unread if place.source == source)
            warnings.append(f"{source}: no effect here: {', '.join(paths)}")
        return warnings

    def refuse_unread(self) -> None:
        for fields, key in self._unread():
            raise fields.error(f"unknown field{suggestion(key, fields.absent())}", key)

    def _unread(self) -> Iterator[tuple["Fields", str]]:
        for fields in self.opened:
            for key, value in fields.data.items():
                if key not in fields.asked and value not in (None, {}, []):
                    yield fields, key


class Fields:
    """One mapping in a document. A field that is null counts as absent."""

    def __init__(
        self, data: Any, path: str, notes: Notes, source: str = "", parent: "Fields | None" = None
    ) -> None:
        """`source` is the document that it was written in, if not that of `notes`."""
        self.source, self.path = source or notes.source, path
        if type(data) is Assembled:
            self.source, self.path = data.place
        self._parent = parent
        self.notes = notes
        if not isinstance(data, dict):
            raise self.error(f"must be a mapping of fields, not {_shown(data)}")
        self.data: dict[str, Any] = data
        self.asked: set[str] = set()
        self._children: dict[str, Fields] = {}
        if data:
            notes.opened.append(self)

    def place_of(self, key: str = "") -> Place:
        return Place(*self._where(key))

    def path_to(self, key: str) -> str:
        return self._where(key)[1]

    def error(
        self, message: str, key: str = "", *, error_type: type[GangerError] = GangerError
    ) -> GangerError:
        return error_type(self.notes.reason, self._located(message, key))

    def warn(self, message: str, key: str = "") -> None:
        self.notes.warnings.append(self._located(message, key))

    def obstacle(
        self, message: str, key: str = "", *, error_type: type[GangerError] = GangerError
    ) -> None:
        """Something that Kubeflow would accept, but that keeps the job from running here."""
        if self.notes.to_run:
            raise self.error(message, key, error_type=error_type)
        self.warn(f"would be refused on submission: {message}", key)

    def has(self, key: str) -> bool:
        """Whether the key is there. Asking does not count as reading it."""
        return self.data.get(key) is not None

    def absent(self) -> tuple[str, ...]:
        return tuple(sorted(self.asked - self.data.keys()))

    def skip(self, *keys: str) -> None:
        """Fields that are rightly without effect, and need no mention."""
        self.asked.update(keys)

    def skip_all(self) -> None:
        """All that is within is passed on whole, so none of it is without effect."""
        for fields in self.notes.opened:
            if fields._is_within(self):
                fields.skip(*fields.data)

    def raw(self, key: str, *, required: bool = False) -> Any:
        self.asked.add(key)
        value = self.data.get(key)
        if required and value in (None, "", [], {}):
            raise self.error("is required", key)
        return value

    def text(self, key: str, *, required: bool = False) -> str:
        value = self.raw(key, required=required)
        return "" if value is None else self._as_text(value, key)

    def word(self, key: str, *, required: bool = False) -> str:
        """Text in which spaces at either end can only be a slip."""
        word = self.text(key, required=required).strip()
        if required and not word:
            raise self.error("is required", key)
        if len(word) > MAX_WORD_LENGTH:
            raise self.error(f"is longer than the limit of {MAX_WORD_LENGTH:,} characters", key)
        return word

    def texts(self, key: str) -> tuple[str, ...]:
        items = enumerate(self._list(key))
        return tuple(self._as_text(item, f"{key}[{index}]") for index, item in items)

    def text_map(self, key: str) -> dict[str, str]:
        entries = self.child(key)
        return {name: entries.text(name) for name in entries.data}

    def variables(self, key: str) -> dict[str, str]:
        variables = self.text_map(key)
        for name in variables:
            self.check_variable_name(name, key)
        return variables

    def check_variable_name(self, name: str, key: str) -> None:
        if not name or "=" in name or not name.isprintable():
            raise self.error(f"{name!r} cannot be the name of a variable", key)

    def integer(self, key: str, *, least: int = 0, most: int = MAX_INTEGER) -> int | None:
        value = self.raw(key)
        if value is None:
            return None
        if isinstance(value, str) and _INTEGER.fullmatch(value):
            value = int(value)
        if type(value) not in (int, float) or value % 1:
            raise self.error(f"must be a whole number, not {_shown(value)}", key)
        if not least <= value <= most:
            raise self.error(f"must be from {least:,} to {most:,}, not {_shown(value)}", key)
        return int(value)

    def flag(self, key: str) -> bool:
        value = self.raw(key)
        if isinstance(value, str):
            value = {"true": True, "false": False}.get(value.strip().lower(), value)
        if value is not None and not isinstance(value, bool):
            raise self.error(f"must be true or false, not {_shown(value)}", key)
        return bool(value)

    def choice(self, key: str, choices: Collection[_Choice]) -> _Choice | None:
        """One of the choices, in whatever letter case."""
        word = self.word(key)
        for choice in choices:
            if choice.lower() == word.lower():
                return choice
        if word:
            raise self.error(f"must be one of {', '.join(choices)}, not {_shown(word)}", key)
        return None

    def child(self, key: str, *, required: bool = False) -> "Fields":
        """A mapping within this one, which is empty if it is absent."""
        value = self.raw(key, required=required)
        if key not in self._children:
            data = {} if value is None else value
            source, path = self._where(key)
            self._children[key] = Fields(data, path, self.notes, source, self)
        return self._children[key]

    def children(self, key: str, *, required: bool = False) -> list["Fields"]:
        self.raw(key, required=required)
        (source, path), items = self._where(key), enumerate(self._list(key))
        return [Fields(item, f"{path}[{n}]", self.notes, source, self) for n, item in items]

    def entries(self) -> Iterator[tuple[str, "Fields"]]:
        return ((key, self.child(key)) for key in self.data)

    def _where(self, key: str) -> tuple[str, str]:
        """A `Place`, as a plain tuple: every mapping that is opened needs one."""
        if key and type(self.data) is Assembled:
            source, path = self.data.place_of(key)
            return source, path[:_MAX_PATH_SHOWN]
        path = f"{self.path}.{key}" if self.path and key else self.path or key
        return self.source, path[:_MAX_PATH_SHOWN]

    def _is_within(self, other: "Fields") -> bool:
        return self is other or (self._parent is not None and self._parent._is_within(other))

    def _list(self, key: str) -> list[Any]:
        value = self.raw(key)
        if value is None:
            return []
        if not isinstance(value, list):
            raise self.error(f"must be a list, not {_shown(value)}", key)
        if len(value) > MAX_LIST_ITEMS:
            raise self.error(f"has more than the limit of {MAX_LIST_ITEMS:,} items", key)
        return value

    def _as_text(self, value: Any, key: str) -> str:
        if isinstance(value, str):
            if "\0" in value:
                raise self.error("may not hold a NUL character", key)
            return value
        if type(value) is int:
            return str(value)
        # By now `0.10` is 0.1 and `yes` is True, so what was written cannot be passed on.
        advice = ": put it in quotes" if isinstance(value, bool | float) else ""
        raise self.error(f"must be text, not {_shown(value)}{advice}", key)

    def _located(self, message: str, key: str) -> str:
        return ": ".join(filter(None, (*self.place_of(key), message[:_MAX_MESSAGE])))


def suggestion(word: str, known: tuple[str, ...]) -> str:
    close = _closest(word, known) if len(word) < 64 and len(known) < 64 else ""
    return f" (did you mean {close}?)" if close else ""


@lru_cache(maxsize=256)
def _closest(word: str, known: tuple[str, ...]) -> str:
    # A slip seldom changes the first letter, and `podAffinity` is no slip for `nodeAffinity`.
    alike = [each for each in known if each[:1].lower() == word[:1].lower()]
    return likely(word, alike, 0.8) or ""


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if value is None or isinstance(value, bool):
        return "nothing" if value is None else str(value).lower()
    shown = repr(value)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."
