"""What a shell needs of a database. `store.SqliteStore` is the one on a local disk."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ganger_common.core.interface import Row, Stored, Table

Writes = Mapping[Table, Mapping[Any, Row | None]]
"""The last word on each key; None deletes its row."""


@dataclass(frozen=True)
class Schema:
    component: str
    migrations: Sequence[str]
    """SQL scripts. A file at version N has had the first N, so a released one never changes."""
    tables: Sequence[Table]
    functions: Sequence[Callable[..., Any]] = ()
    """The functions that the scripts call, by their Python names."""


class Reader(Protocol):
    async def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Read, in SQLite's dialect. It sees every commit that has returned, and no part of one."""


class Store(Reader, Protocol):
    async def load(self) -> Stored:
        """The resident tables, from which a core is built."""

    async def commit(self, writes: Writes) -> None:
        """Store all of the writes durably, or none and raise. There is no other way to write."""
