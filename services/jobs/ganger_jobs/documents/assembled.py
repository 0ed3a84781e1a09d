"""Mappings that are put together from several documents, and know where each field was written."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

_FIRST_KEY = re.compile(r"([^.\[]*)(.*)", re.DOTALL)


class Place(NamedTuple):
    source: str
    """The file, and the document in it."""
    path: str

    def at(self, key: str) -> "Place":
        return Place(self.source, f"{self.path}.{key}" if self.path and key else self.path or key)


class Assembled(dict[str, Any]):
    """Messages about it name `place`, or for a field its entry in `places`."""

    def __init__(self, place: Place, data: Mapping[str, Any] | None = None) -> None:
        super().__init__(data or {})
        self.place = place
        self.places: dict[str, Place] = dict(data.places) if isinstance(data, Assembled) else {}
        if isinstance(data, Assembled) and data.place != place:
            self.places = {key: data.place_of(key) for key in data}

    def put(self, key: str, value: Any, place: Place) -> Self:
        self[key], self.places[key] = value, place
        return self

    def place_of(self, key: str) -> Place:
        """`key` may go on into the field, as in `command[0]`."""
        if key in self.places:
            return self.places[key]
        first, rest = _FIRST_KEY.findall(key)[0]
        if first in self.places:
            return Place(self.places[first].source, self.places[first].path + rest)
        return self.place.at(key)
