"""YAML and JSON text to plain Python values, within limits.

Both give only what JSON can hold, so they read alike: keys are text, and so are dates and numbers
that YAML would read in some other base, such as `010` or `1:30`.
"""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import yaml

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_FILE_BYTES

MAX_DEPTH = 64
MAX_ALIAS_VALUES = 1_000_000
"""How many values aliases may stand for."""
MAX_ALIAS_CHARACTERS = 32 * 2**20
MAX_MARKS = 1_500_000
"""Of the marks that part values, which bound their number and can be counted at once."""

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_MARKS = ("\n", "\r", ",", "[", "{", "- ", "? ", "\x85", "\u2028", "\u2029")
_LOCATE_WITHIN = 2**19
_SPACE = re.compile(r"[ \t\r\n]*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WORDS: dict[str, bool | None] = {"": None, "~": None} | {
    spelling: value
    for words, value in (("null", None), ("true yes on", True), ("false no off", False))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {f"{_TAG}{name}" for name in ("null", "bool", "int", "float", "map", "seq")}
_TEXT_TAGS = {"!", f"{_TAG}str"}
_MERGE: Any = object()


@dataclass
class Budget:
    """What the files of one request have used, of the limits that hold for them together."""

    marks: int = 0
    aliased_values: int = 0
    aliased_characters: int = 0

    def admit(self, text: str, source: str) -> None:
        """Refuse a file that is too large to be read quickly. Call it before any is read."""
        if len(text) > MAX_FILE_BYTES or len(text.encode(errors="replace")) > MAX_FILE_BYTES:
            problem = f"larger than the limit of {MAX_FILE_BYTES:,} bytes"
            raise _refusal(source, problem, reason=Reason.TOO_LARGE)
        self.marks += sum(map(text.count, _MARKS)) - text.count("\r\n")
        if self.marks > MAX_MARKS:
            problem = f"passes the limit of {MAX_MARKS:,} lines, commas, brackets and dashes"
            raise _refusal(source, problem, reason=Reason.TOO_LARGE)


def load_documents(text: str, source: str, budget: Budget | None = None) -> list[Any]:
    """Return each document in the text, but for empty ones. `source` names the file in messages.

    A list is one document. Where YAML has aliases the same value appears twice, so change none.
    """
    text = text.removeprefix("\ufeff")
    if text.startswith(("{", "["), _skip_space(text, 0)):
        try:
            return _load_json(text, source)
        except json.JSONDecodeError as error:
            # YAML may start with a brace too.
            if source.lower().endswith(".json"):
                raise _refusal(source, error.msg, error.lineno, error.colno) from None
    return _load_yaml(text, source, budget or Budget())


def _refusal(
    source: str, problem: str, line: int = 0, column: int = 0, reason: Reason = Reason.INVALID_FILE
) -> GangerError:
    place = f", line {line}, column {column}" if line else ""
    return GangerError(reason, f"{source}{place}: {problem}")


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(_given_twice(key))
            seen.add(key)
    return mapping


def _given_twice(key: str) -> str:
    return f"the key {key!r:.80} is given twice"


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite
)


def _load_json(text: str, source: str) -> list[Any]:
    """One value, or several in a row."""
    documents, position = [], _skip_space(text, 0)
    try:
        while position < len(text):
            document, end = _DECODER.raw_decode(text, position)
            documents.append(document)
            position = _skip_space(text, end)
        _check_depth(documents)
        if _SURROGATE_ESCAPE.search(text):
            json.dumps(documents, ensure_ascii=False).encode()
    except json.JSONDecodeError:
        raise
    except UnicodeEncodeError:
        raise _refusal(source, "a \\u escape is only half of a character") from None
    except (RecursionError, ValueError) as error:
        deep = isinstance(error, RecursionError)
        problem = _TOO_DEEP if deep else str(error).partition("; use sys.")[0]
        raise _locate(text, source, problem, deep=deep) from None
    return [document for document in documents if document is not None]


def _check_depth(documents: list[Any]) -> None:
    level: list[Any] = [documents]
    for _ in range(MAX_DEPTH + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return
    raise RecursionError


def _locate(text: str, source: str, problem: str, *, deep: bool) -> GangerError:
    """JSON's parser cannot say where these problems are, but YAML's reads JSON too and can."""
    try:
        _load_yaml(text[:_LOCATE_WITHIN].replace("\t", " "), source, Budget())
    except GangerError as error:
        if error.message.endswith(problem):
            return error
    return _refusal(source, problem, reason=Reason.TOO_LARGE if deep else Reason.INVALID_FILE)


def _load_yaml(text: str, source: str, budget: Budget) -> list[Any]:
    try:
        return _Composer(source, budget).compose(text)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line, column = (mark.line + 1, mark.column + 1) if mark else (0, 0)
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if "nesting depth" in problem:  # libyaml reads ahead, and may meet its own limit first.
            raise _refusal(source, _TOO_DEEP, line, column, Reason.TOO_LARGE) from None
        raise _refusal(source, _likely_cause(text, line, column) or problem, line, column) from None
    except yaml.reader.ReaderError as error:
        before = text.encode()[: error.position].decode(errors="ignore")
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        raise _refusal(source, error.reason, line, column) from None
    except UnicodeError:
        raise _refusal(source, "is not Unicode text") from None


def _likely_cause(text: str, line: int, column: int) -> str:
    """What pasting from a page or an editor leaves behind, and libyaml has no words for."""
    *_, before, here = ["", *text.split("\n", line)[: max(line, 1)]]
    if "\t" in here[:column] and not here[: column - 1].strip():
        return "YAML must be indented with spaces, not tabs"
    if here.startswith("```"):
        return "remove the Markdown fence"
    if "\xa0" in before + here:
        return "this line or the one before has a no-break space; use plain spaces"
    return "JSON has no comments" if text.startswith("//") else ""


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not come yet."""

    value: Any
    anchor: str | None
    values_before: int
    characters_before: int
    height: int = 1
    key: Any = None
    merged: Any = None


@dataclass(slots=True)
class _Anchored:
    value: Any
    values: int
    characters: int
    height: int


class _Composer:
    """Builds values from libyaml's events: PyYAML itself recurses, and cannot stop at a limit."""

    def __init__(self, source: str, budget: Budget) -> None:
        self._source = source
        self._documents: list[Any] = []
        self._open = [_Open(self._documents, None, 0, 0)]
        self._anchors: dict[str, _Anchored] = {}
        self._values = self._characters = 0
        self._budget = budget

    def compose(self, text: str) -> list[Any]:
        parser: Any = yaml.CSafeLoader(text)
        for event in iter(parser.get_event, None):
            kind = type(event)
            if kind is yaml.ScalarEvent:
                self._scalar(event)
            elif kind is yaml.MappingStartEvent:
                self._start(event, {})
            elif kind is yaml.SequenceStartEvent:
                self._start(event, [])
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._end(event)
            elif kind is yaml.AliasEvent:
                self._alias(event)
            elif kind is yaml.DocumentEndEvent:
                self._anchors.clear()
        return [document for document in self._documents if document is not None]

    def _scalar(self, event: Any) -> None:
        value = text = event.value
        self._values += 1
        self._characters += len(text)
        plain = self._is_plain(event) if event.tag else not event.style
        if plain:
            parent = self._open[-1]
            if parent.key is not None or type(parent.value) is list:
                value = _plain_value(text)
            elif text == "<<":
                value = _MERGE
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                text if value is _MERGE else value, 1, len(text), 0
            )
        self._add(value, event)

    def _is_plain(self, event: Any) -> bool:
        if event.tag not in _PLAIN_TAGS and event.tag not in _TEXT_TAGS:
            raise self._refusal(
                event, f"the tag {event.tag.replace(_TAG, '!!'):.80} is not supported"
            )
        return event.tag in _PLAIN_TAGS

    def _start(self, event: Any, value: Any) -> None:
        if event.tag:
            self._is_plain(event)
        if len(self._open) > MAX_DEPTH:
            raise self._refusal(event, _TOO_DEEP, Reason.TOO_LARGE)
        # Nothing may refer to a value until it is whole, so no value can contain itself.
        self._anchors.pop(event.anchor, None)
        self._open.append(_Open(value, event.anchor, self._values, self._characters))
        self._values += 1

    def _end(self, event: Any) -> None:
        done = self._open.pop()
        value = done.value if done.merged is None else done.merged | done.value
        if done.anchor:
            values, characters = (
                self._values - done.values_before,
                self._characters - done.characters_before,
            )
            self._anchors[done.anchor] = _Anchored(value, values, characters, done.height)
        self._open[-1].height = max(self._open[-1].height, done.height + 1)
        self._add(value, event)

    def _alias(self, event: Any) -> None:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            raise self._refusal(
                event, f"no anchor &{event.anchor:.80} is complete before this alias"
            )
        self._values += anchored.values
        self._characters += anchored.characters
        self._budget.aliased_values += anchored.values
        self._budget.aliased_characters += anchored.characters
        if (
            self._budget.aliased_values > MAX_ALIAS_VALUES
            or self._budget.aliased_characters > MAX_ALIAS_CHARACTERS
        ):
            limit = f"{MAX_ALIAS_VALUES:,} values or {MAX_ALIAS_CHARACTERS:,} characters"
            raise self._refusal(
                event, f"aliases expand past the limit of {limit}", Reason.TOO_LARGE
            )
        if len(self._open) - 1 + anchored.height > MAX_DEPTH:
            raise self._refusal(event, _TOO_DEEP, Reason.TOO_LARGE)
        self._open[-1].height = max(self._open[-1].height, anchored.height + 1)
        self._add(anchored.value, event)

    def _add(self, value: Any, event: Any) -> None:
        parent = self._open[-1]
        if type(parent.value) is list:
            parent.value.append(value)
        elif parent.key is None:
            if type(value) is not str and value is not _MERGE:
                hint = (
                    "; is this a template that was never filled in?" if type(value) is dict else ""
                )
                raise self._refusal(event, f"a key must be text{hint}")
            if value in parent.value:
                raise self._refusal(event, _given_twice(value))
            parent.key = value
        elif parent.key is _MERGE:
            self._merge(parent, value, event)
        else:
            parent.value[parent.key] = value
            parent.key = None

    def _merge(self, parent: _Open, value: Any, event: Any) -> None:
        parent.key, parent.merged = None, parent.merged or {}
        for mapping in reversed(value) if type(value) is list else [value]:
            if type(mapping) is not dict:
                raise self._refusal(event, "only mappings can be merged with <<")
            parent.merged.update(mapping)

    def _refusal(
        self, event: Any, problem: str, reason: Reason = Reason.INVALID_FILE
    ) -> GangerError:
        mark = event.start_mark
        return _refusal(self._source, problem, mark.line + 1, mark.column + 1, reason)


def _plain_value(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "0123456789-+.":
        if _INTEGER.fullmatch(text):
            return int(text)
        if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)):
            return number
    return text
