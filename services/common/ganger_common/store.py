"""A component's SQLite file: synced, versioned, and held by one process at a time."""

import fcntl
import math
import os
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import aiosqlite

from ganger.errors import GangerError, Reason
from ganger_common import commit_counts
from ganger_common.core import Row, Stored, Table
from ganger_common.peers import PEERS
from ganger_common.replies import REPLIES

MOUNTS = Path("/proc/self/mountinfo")
_NETWORK_FILE_SYSTEMS = {
    "nfs": "NFS",
    "nfs4": "NFS",
    "cifs": "SMB",
    "smb3": "SMB",
    "fuse.sshfs": "SSHFS",
}
_LONGEST_RUN = 64
_QUICK_SECONDS = 0.003
_COMMON_TABLES = """
CREATE TABLE origin (component TEXT NOT NULL, database_id TEXT NOT NULL);
CREATE TABLE peers (name TEXT PRIMARY KEY, database_id TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE replies (
    key TEXT PRIMARY KEY, create_time REAL NOT NULL, digest BLOB NOT NULL, reply BLOB NOT NULL
);
"""


@dataclass(frozen=True)
class Schema:
    component: str
    migrations: Sequence[str]
    """SQL scripts. A file at version N has had the first N, so a released one never changes."""
    tables: Sequence[Table]
    functions: Sequence[Callable[..., Any]] = ()
    """Those that the scripts call, by their Python names."""


class Store:
    def __init__(
        self,
        path: Path,
        schema: Schema,
        pages: sqlite3.Connection,
        writer: aiosqlite.Connection,
        reader: aiosqlite.Connection,
        count: commit_counts.CommitCount,
    ) -> None:
        """`writer` is `pages` with a thread of its own."""
        self.path = path
        self._schema = schema
        self._pages = pages
        self._writer = writer
        # Queries have a connection of their own, so they never see half a commit.
        self._reader = reader
        self._count = count
        self._last_sync_time, self._last_sync_seconds = 0.0, math.inf

    async def load(self) -> Stored:
        [(database_id,)] = await self.query("SELECT database_id FROM origin")
        tables = {
            table: await self.query(
                f"SELECT {', '.join(table.columns)} FROM {table.name} ORDER BY {table.columns[0]}"
            )
            for table in (PEERS, REPLIES, *self._schema.tables)
            if table.resident
        }
        return Stored(database_id, tables)

    async def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return [tuple(row) for row in await self._reader.execute_fetchall(sql, parameters)]

    async def commit(self, writes: Mapping[Table, Mapping[Any, Row | None]]) -> None:
        """Store all of the writes, or none.

        Only the sync is worth a thread. Rows go to SQLite's cache in microseconds, and in a thread
        each would wait its turn for the interpreter's lock.
        """
        try:
            for table, rows in writes.items():
                for keys in _runs([key for key, row in rows.items() if row is None]):
                    self._pages.execute(_delete(table, len(keys)), keys)
                for kept in _runs([row for row in rows.values() if row is not None]):
                    self._pages.execute(_upsert(table, len(kept)), [*chain.from_iterable(kept)])
            self._pages.execute(commit_counts.RAISE)
            await self._sync()
            self._count.committed()
        except BaseException as error:
            await self._writer.rollback()
            if not isinstance(error, sqlite3.OperationalError):
                raise
            message = f"{self._schema.component} cannot write to {self.path}: {error}"
            raise GangerError(Reason.STORAGE_FAILED, message) from error

    async def _sync(self) -> None:
        """A thread lets more work gather for the next commit. With a quick disk and nothing to
        gather, the way there and back only adds a third to the wait."""
        began = time.monotonic()
        if self._last_sync_seconds < _QUICK_SECONDS < began - self._last_sync_time:
            self._pages.commit()
        else:
            await self._writer.commit()
        self._last_sync_time = time.monotonic()
        self._last_sync_seconds = self._last_sync_time - began


def _runs(items: list[Any]) -> Iterator[list[Any]]:
    """What each statement takes. Each one yields the interpreter's lock, so there are few; and
    their lengths are powers of two, so that SQLite has few to prepare."""
    start = 0
    while left := len(items) - start:
        length = min(1 << (left.bit_length() - 1), _LONGEST_RUN)
        yield items[start : start + length]
        start += length


def _marks(count: int) -> str:
    return f"({', '.join('?' * count)})"


@cache
def _delete(table: Table, count: int) -> str:
    return f"DELETE FROM {table.name} WHERE {table.columns[0]} IN {_marks(count)}"


@cache
def _upsert(table: Table, count: int) -> str:
    key, *rest = table.columns
    changes = ", ".join(f"{name} = excluded.{name}" for name in rest if name not in table.fixed)
    return (
        f"INSERT INTO {table.name} ({', '.join(table.columns)}) "
        f"VALUES {', '.join([_marks(len(table.columns))] * count)} "
        f"ON CONFLICT ({key}) DO {f'UPDATE SET {changes}' if changes else 'NOTHING'}"
    )


@asynccontextmanager
async def open_store(path: Path, schema: Schema) -> AsyncIterator[Store]:
    """Open a database, creating it or bringing it up to date first."""
    async with AsyncExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            require_local_disk(path.parent)
            lock(path, stack)
            path.touch(mode=0o600)
            pages = sqlite3.connect(path, check_same_thread=False)
            writer = await stack.enter_async_context(aiosqlite.Connection(lambda: pages, 64))
            await _migrate(writer, path, schema)
            await writer.execute(commit_counts.CREATE)
            [(database_id, commits)] = await writer.execute_fetchall(commit_counts.READ)
            count = commit_counts.CommitCount(path, database_id, commits, stack)
            reader = await stack.enter_async_context(aiosqlite.connect(path))
        except (OSError, sqlite3.DatabaseError) as error:
            raise GangerError(Reason.STORAGE_FAILED, f"cannot open {path}: {error}") from None
        yield Store(path, schema, pages, writer, reader, count)


def require_local_disk(directory: Path) -> None:
    """Over a network, SQLite's locks and shared memory can fail in silence."""
    device = directory.stat().st_dev
    for mount in MOUNTS.read_bytes().splitlines() if MOUNTS.exists() else ():
        number, kind = mount.split()[2].decode(), mount.partition(b" - ")[2].split()[0].decode()
        if number == f"{os.major(device)}:{os.minor(device)}" and kind in _NETWORK_FILE_SYSTEMS:
            raise GangerError(
                Reason.STORAGE_FAILED,
                f"{directory} is on {_NETWORK_FILE_SYSTEMS[kind]}, where a database can be "
                "corrupted: give --dir a directory on a local disk",
            )


def lock(path: Path, stack: AsyncExitStack) -> None:
    """Keep other processes from opening a database as their store."""
    # A file of its own: closing any descriptor of the database would drop SQLite's locks.
    descriptor = os.open(path.with_suffix(".lock"), os.O_CREAT | os.O_RDWR, 0o600)
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise GangerError(Reason.WRONG_STATE, f"{path} is in use by another process") from None


async def _migrate(connection: aiosqlite.Connection, path: Path, schema: Schema) -> None:
    [(version,)] = await connection.execute_fetchall("PRAGMA user_version")
    if version:
        [(component,)] = await connection.execute_fetchall("SELECT component FROM origin")
        if component != schema.component:
            message = f"{path} belongs to {component}, not to {schema.component}"
            raise GangerError(Reason.WRONG_DATABASE, message)
    if version > len(schema.migrations):
        raise GangerError(
            Reason.WRONG_STATE,
            f"{path} was written by a newer Ganger (format {version}; this one reads up to "
            f"{len(schema.migrations)}): upgrade Ganger, or restore an older backup",
        )
    await connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
    await connection.execute("PRAGMA temp_store = MEMORY")  # For the journal of each statement.
    if scripts := list(schema.migrations[version:]):
        if not version:
            scripts.insert(0, _COMMON_TABLES)
        for function in schema.functions:
            await connection.create_function(function.__name__, -1, function)
        # One transaction, so that a crash or a failed script leaves the old version whole.
        stamp = f"PRAGMA user_version = {len(schema.migrations)}"
        await connection.executescript(";".join(["BEGIN", *scripts, stamp]))
        if not version:
            origin = (schema.component, uuid.uuid4().hex)
            await connection.execute("INSERT INTO origin VALUES (?, ?)", origin)
        await connection.commit()
