"""The agent's database, through the times when it cannot be written.

A service whose commit fails starts afresh from its disk. An agent that did so could neither stop
the task that fills its disk, nor say what is wrong. It goes on from memory instead, and only
starts nothing. That is safe: the nodes service has each stop too, and a task that it has heard end
is removed before the lease that an adopted task needs in order to start.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ganger.errors import GangerError
from ganger.units import format_duration
from ganger_agent.records import SCHEMA
from ganger_common.core.interface import Row, Stored, Table
from ganger_common.storage.interface import Writes
from ganger_common.storage.store import SqliteStore

SLOW_SECONDS = 30.0
"""A disk that takes this long over a commit counts as failing."""


class RetryingStore(SqliteStore):
    """Keeps the writes that the disk does not take, until `retry` gets them through."""

    def __init__(self, path: Path, failed: Callable[[], None]) -> None:
        super().__init__(path, SCHEMA)
        self.fault = ""
        """Why there are writes that have not been stored."""
        self._failed = failed
        self._unstored: dict[Table, dict[Any, Row | None]] = {}
        self._attempt: asyncio.Task[str] | None = None

    async def load(self) -> Stored:
        unstored = self._copy()
        stored = await super().load()
        tables = dict(stored.tables)
        for table, changes in unstored.items():
            rows = {row[0]: row for row in stored.rows(table)} | changes
            tables[table] = [row for key in sorted(rows) if (row := rows[key]) is not None]
        return Stored(stored.database_id, tables)

    async def commit(self, writes: Writes) -> None:
        """Never raises. Afterwards `fault` tells whether they are on the disk."""
        if not self.fault:
            self.fault = await self._write(writes)
            if not self.fault:
                return
            self._failed()
        for table, rows in writes.items():
            self._unstored.setdefault(table, {}).update(rows)

    async def retry(self) -> None:
        while self.fault and (self._attempt is None or self._attempt.done()):
            tried = self._copy()
            if fault := await self._write(tried):
                self.fault = fault
                return
            if tried == self._unstored:
                self.fault, self._unstored = "", {}

    def _copy(self) -> dict[Table, dict[Any, Row | None]]:
        return {table: rows.copy() for table, rows in self._unstored.items()}

    async def _write(self, writes: Writes) -> str:
        self._attempt = attempt = asyncio.create_task(self._cause_of_failing(writes))
        await asyncio.wait([attempt], timeout=SLOW_SECONDS)
        if attempt.done():
            return attempt.result()
        return f"a write to {self.path} has taken over {format_duration(SLOW_SECONDS)}"

    async def _cause_of_failing(self, writes: Writes) -> str:
        try:
            await super().commit(writes)
        except GangerError as error:
            return error.message
        except Exception as error:
            return f"agent cannot write to {self.path}: {error}"
        return ""
