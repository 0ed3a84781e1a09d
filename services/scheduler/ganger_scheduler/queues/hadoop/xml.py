"""Hadoop's XML form of a list of properties."""

import html
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder
from xml.parsers.expat import ErrorString

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_FILE_BYTES
from ganger_scheduler.queues.draft import located
from ganger_scheduler.queues.kinds.properties import Properties

MAX_NESTING = 32
MAX_ELEMENTS = 200_000
MAX_FILES = 100
_START_TAG = re.compile(rb"<\w")


def parse_text(text: str) -> Properties:
    """Read a document that stands alone: it opens no file and sees no environment."""
    reader = _Reader(Properties())
    reader.read(text.removeprefix("\ufeff"), ())
    return reader.properties


def parse_file(path: Path, environment: Mapping[str, str]) -> Properties:
    """Read a file and those that it includes."""
    reader = _Reader(Properties(environment))
    reader.read_file(path, ())
    return reader.properties


def write(values: Mapping[str, str]) -> str:
    def text(value: str) -> str:
        return html.escape(value, quote=False).replace("\r", "&#13;")

    lines = (
        f"  <property><name>{text(key)}</name><value>{text(value)}</value></property>\n"
        for key, value in values.items()
    )
    return f"<configuration>\n{''.join(lines)}</configuration>\n"


def _bad_file(message: str) -> GangerError:
    return GangerError(Reason.INVALID_FILE, message)


class _BoundedBuilder(TreeBuilder):
    """Builds a tree without namespaces, and gives up early on one that is too deep or too big."""

    depth = 0
    count = 0

    def start(self, tag: str, attrs: dict[str, str], /) -> Element:
        self.depth += 1
        self.count += 1
        if self.depth > MAX_NESTING or self.count > MAX_ELEMENTS:
            limits = f"{MAX_ELEMENTS:,} elements, nested {MAX_NESTING} deep"
            raise GangerError(Reason.TOO_LARGE, f"past the limit of {limits}")
        return super().start(tag.rpartition("}")[2], attrs)

    def end(self, tag: Any, /) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2])


class _Reader:
    """Reads the properties of one XML file and of the files that it includes."""

    def __init__(self, properties: Properties) -> None:
        self.properties = properties
        self._room = MAX_FILE_BYTES
        self._files = 0

    def read_file(self, path: Path, includers: tuple[Path, ...]) -> None:
        self._files += 1
        if self._files > MAX_FILES:
            raise GangerError(Reason.TOO_LARGE, f"more than {MAX_FILES} files are included")
        try:
            # As bytes, because an XML file names its own encoding.
            with path.open("rb") as file:
                data = file.read(self._room + 1)
        except OSError as error:
            raise _bad_file(str(error.strerror)) from None
        self.read(data, (*includers, path))

    def read(self, document: str | bytes, files: tuple[Path, ...]) -> None:
        self._room -= len(document)
        if self._room < 0:
            raise GangerError(
                Reason.TOO_LARGE, f"larger than the limit of {MAX_FILE_BYTES:,} bytes"
            )
        as_bytes = document if isinstance(document, bytes) else document.encode(errors="replace")
        # Counted first, since the parser would take a second to come to the last of them.
        if sum(1 for _ in islice(_START_TAG.finditer(as_bytes), MAX_ELEMENTS + 1)) > MAX_ELEMENTS:
            raise GangerError(Reason.TOO_LARGE, f"past the limit of {MAX_ELEMENTS:,} elements")
        parser = DefusedXMLParser(target=_BoundedBuilder())
        try:
            parser.feed(document)
            root = parser.close()
        except DefusedXmlException:
            raise _bad_file("XML entities are not allowed: use ${...} variables") from None
        except ParseError as error:
            line, column = error.position
            place = f"line {line}, column {column + 1}"
            raise _bad_file(f"{place}: not well-formed XML ({ErrorString(error.code)})") from None
        except (ValueError, LookupError) as error:
            raise _bad_file(f"{error}; save the file as UTF-8") from None
        self._visit(root, files)

    def _visit(self, element: Element, files: tuple[Path, ...]) -> None:
        if element.tag == "property":
            fields = element.attrib | {part.tag: part.text for part in element if part.text}
            if name := fields.get("name", "").strip():
                self.properties.set(name, fields.get("value"), final=fields.get("final") == "true")
        elif element.tag == "include":
            self._include(element, files)
        else:
            for child in element:
                self._visit(child, files)

    def _include(self, element: Element, files: tuple[Path, ...]) -> None:
        href = element.get("href", "").strip()
        with located(f"xi:include of {href[:200]!r}"):
            if not files:
                raise _bad_file("this text may not refer to files: use `ganger queues apply`")
            if not href or re.match(r"/|[A-Za-z][\w+.-]*:", href):
                raise _bad_file("only a path relative to the including file is allowed")
            if len(files) > 8:
                raise _bad_file("includes are nested more than 8 deep")
            path = files[-1].parent / href
            fallback = element.find("fallback")
            try:
                exists = path.is_file()
            except OSError as error:
                raise _bad_file(str(error.strerror)) from None
            if exists and any(path.samefile(includer) for includer in files):
                raise _bad_file("the file includes itself")
            if exists:
                self.read_file(path, files)
            elif fallback is not None:
                self._visit(fallback, files)
            else:
                raise _bad_file("there is no such file, and no xi:fallback")
