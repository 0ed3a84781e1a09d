"""A table of parameters, in CSV or JSON lines. Its values stay the text that they were."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_FILE_BYTES
from ganger_jobs.model.arrays import MAX_MEMBERS

MAX_COLUMNS = 256
MAX_VALUES = 2_000_000
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,255}")
_SET_BY_GANGER = re.compile(r"GANGER_.*|CUDA_VISIBLE_DEVICES")
_DELIMITER_LINE = re.compile(r"sep=([,;\t]) *\n", re.IGNORECASE)
"""Excel's way to name the delimiter."""
Row = tuple[str | None, ...]


class Table(NamedTuple):
    columns: tuple[str, ...]
    rows: tuple[Row, ...]


class _FaultError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


def read_table(text: str, source: str) -> Table:
    """`source` names it in messages."""
    if len(text.encode()) > MAX_FILE_BYTES:
        raise _too_large(source, f"{MAX_FILE_BYTES:,} bytes")
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if text.rstrip().count("\n") > MAX_MEMBERS:
        raise _too_large(source, f"{MAX_MEMBERS:,} rows")
    try:
        if "\0" in text:
            raise _FaultError(text.count("\n", 0, text.index("\0")) + 1, "has a NUL character")
        table = _read_json(text) if text.lstrip().startswith(("{", "[")) else _read_csv(text)
    except _FaultError as fault:
        raise GangerError(
            Reason.INVALID_FILE, f"{source}, line {fault.line}: {fault.cause}"
        ) from None
    if not table.rows:
        raise GangerError(Reason.INVALID_FILE, f"{source}: has no rows of values")
    return table


def _too_large(source: str, limit: str) -> GangerError:
    return GangerError(Reason.TOO_LARGE, f"{source}: has more than the limit of {limit}")


def _check_names(names: Sequence[str], line: int) -> None:
    if len(names) > MAX_COLUMNS:
        raise _FaultError(line, f"has more than the limit of {MAX_COLUMNS} columns")
    for place, name in enumerate(names):
        if not _NAME.fullmatch(name):
            rule = "use letters, digits and underscores, with no digit first"
            raise _FaultError(line, f"{name!r:.60} cannot be the name of a variable: {rule}")
        if _SET_BY_GANGER.fullmatch(name):
            raise _FaultError(line, f"{name} is Ganger's to set")
        if name in names[:place]:
            raise _FaultError(line, f"names {name} twice")


def _check_size(rows: int, columns: int, line: int) -> None:
    if rows * columns > MAX_VALUES:
        raise _FaultError(line, f"the table has more than the limit of {MAX_VALUES:,} values")


def _read_csv(text: str) -> Table:
    if named := _DELIMITER_LINE.match(text):
        delimiter, text = named[1], text[named.end() - 1 :]
    else:
        # No name of a variable has any of these in it.
        first_line = text.lstrip().partition("\n")[0]
        delimiter = next((each for each in ",;\t" if each in first_line), ",")
    records = (_quoted_records if '"' in text else _plain_records)(text, delimiter)
    line, header = next(records, (1, []))
    while header and not header[-1]:
        header.pop()
    if "" in header:
        raise _FaultError(line, f"column {header.index('') + 1} has no name")
    _check_names(header, line)
    _check_size(text.rstrip().count("\n"), len(header), line)
    if regular := _regular_rows(text.split("\n")[line:], delimiter, len(header)):
        return Table(tuple(header), regular)
    width, rows = len(header), []
    for line, values in records:
        if len(values) != width:
            if len(values) < width or any(values[width:]):
                fault = f"has {len(values)} values, and the header names {width}"
                if len(values) > width:
                    fault += f"; put quotes around a value with {delimiter!r}"
                raise _FaultError(line, fault)
            del values[width:]
        rows.append(tuple(values))
    return Table(tuple(header), tuple(rows))


def _regular_rows(lines: list[str], delimiter: str, width: int) -> tuple[Row, ...]:
    """The usual table in a few passes, not one step for each row. Empty if it is not so plain."""
    lines = list(filter(None, lines))
    joined = delimiter.join(lines)
    if '"' in joined or set(map(str.count, lines, repeat(delimiter))) != {width - 1}:
        return ()
    values = map(str.strip, joined.split(delimiter))
    return tuple(filter(any, zip(*[values] * width, strict=True)))


def _plain_records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each with its line. One without any value is a spreadsheet's empty row, and is left out."""
    for line, record in enumerate(text.split("\n"), 1):
        if any(values := list(map(str.strip, record.split(delimiter)))):
            yield line, values


def _quoted_records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The `csv` module cannot tell the spaces inside quotes from stray ones outside."""
    gap, end = rf"[^\S\n{delimiter}]*+", rf"({delimiter}|\n|\Z)"
    value = re.compile(rf'{gap}(?:"((?:[^"]++|"")*+)"{gap}|(?!")([^\n{delimiter}]*+)){end}')
    offset, line = 0, 1
    while offset < len(text):
        start, values, given = offset, [], False
        while True:
            if not (match := value.match(text, offset)):
                cause = 'a quote is not closed, or text follows it; write "" for a quote in a value'
                raise _FaultError(line + text.count("\n", start, offset), cause)
            quoted, bare, ending = match.groups()
            values.append(bare.strip() if quoted is None else quoted.replace('""', '"'))
            given |= quoted is not None or bool(values[-1])
            offset = match.end()
            if ending != delimiter:
                break
        if given:
            yield line, values
        line += text.count("\n", start, offset)


def _read_json(text: str) -> Table:
    # Objects come as tuples of pairs, which shows a key that is there twice.
    decoder = json.JSONDecoder(
        parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=tuple
    )
    columns: dict[str, None] = {}
    rows: list[dict[str, str | None]] = []
    for line, record in enumerate(map(str.strip, text.split("\n")), 1):
        if not record:
            continue
        try:
            pairs = decoder.decode(record)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep")
            raise _FaultError(line, f"is not one JSON object on one line ({cause})") from None
        if not isinstance(pairs, tuple):
            raise _FaultError(line, 'is not a JSON object, such as {"lr": 0.1}')
        row = {key.strip(): _as_text(key, value, line) for key, value in pairs}
        if len(row) < len(pairs) or not row.keys() <= columns.keys():
            _check_names([key.strip() for key, _ in pairs], line)
            columns |= dict.fromkeys(row)
            _check_names(list(columns), line)
        rows.append(row)
        _check_size(len(rows), len(columns), line)
    return Table(tuple(columns), tuple(tuple(map(row.get, columns)) for row in rows))


def _as_text(key: str, value: Any, line: int) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str | None):
        raise _FaultError(line, f"{key!r:.60} is a list or an object: write it as a string")
    if value and not value.isprintable() and re.search("[\0\ud800-\udfff]", value):
        raise _FaultError(line, f"{key!r:.60} has a character that no variable can hold")
    return value
