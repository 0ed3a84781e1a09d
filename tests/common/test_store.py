import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from ganger import GangerError
from ganger_common.core.interface import Table
from ganger_common.storage.interface import Schema
from ganger_common.storage.store import open_store

THINGS = Table("things", ("name", "size"))
FIRST = "CREATE TABLE things (name TEXT PRIMARY KEY, size INTEGER NOT NULL);"
SCHEMA = Schema("test", [FIRST], [THINGS])


@pytest.fixture
async def path(tmp_path):
    async with open_store(tmp_path / "test.db", SCHEMA) as store:
        await store.commit({THINGS: {"a": ("a", 1), "b": ("b", 2)}})
        await store.commit({THINGS: {"b": None}})
    return tmp_path / "test.db"


async def rows(path, schema=SCHEMA):
    async with open_store(path, schema) as store:
        return (await store.load()).rows(THINGS)


async def test_the_file_is_private_and_keeps_its_rows_and_id(path):
    async with open_store(path, SCHEMA) as store:
        first = await store.load()
        assert await store.query("PRAGMA journal_mode") == [("wal",)]
    async with open_store(path, SCHEMA) as store:
        assert await store.load() == first
    assert first.rows(THINGS) == [("a", 1)]
    assert path.stat().st_mode & 0o777 == 0o600


async def test_a_commit_is_whole_or_nothing(path):
    async with open_store(path, SCHEMA) as store:
        with pytest.raises(sqlite3.IntegrityError):
            await store.commit({THINGS: {"a": None, "c": ("c", 3), "d": ("d", None)}})
    assert await rows(path) == [("a", 1)]


async def test_migrations_run_once_and_a_newer_file_is_refused(path):
    newer = Schema("test", [FIRST, "UPDATE things SET size = size * 10"], [THINGS])
    assert await rows(path, newer) == await rows(path, newer) == [("a", 10)]
    with pytest.raises(GangerError, match="newer Ganger"):
        await rows(path)


async def test_a_failed_migration_leaves_the_old_version(path):
    broken = Schema("test", [FIRST, "DELETE FROM things", "NONSENSE"], [THINGS])
    with pytest.raises(GangerError, match="cannot open"):
        await rows(path, broken)
    assert await rows(path) == [("a", 1)]


async def test_a_file_in_use_anothers_or_damaged_is_refused(path):
    async with open_store(path, SCHEMA):
        with pytest.raises(GangerError, match="in use"):
            await rows(path)
    with pytest.raises(GangerError, match="belongs to test"):
        await rows(path, Schema("other", [FIRST], [THINGS]))
    path.write_bytes(b"not a database, " * 100)
    with pytest.raises(GangerError, match="not a database"):
        await rows(path)


async def test_the_loop_runs_while_a_commit_waits_for_anothers_lock(path):
    async with open_store(path, SCHEMA) as store:
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            committing = asyncio.create_task(store.commit({THINGS: {"c": ("c", 3)}}))
            assert await store.query("SELECT name FROM things") == [("a",)]
            assert not committing.done()
        await committing
    assert await rows(path) == [("a", 1), ("c", 3)]


async def test_no_statement_runs_on_the_loop(path, monkeypatch):
    threads, connect = set(), sqlite3.connect

    def traced(file, **options):
        connection = connect(file, **options)
        if file == path:
            connection.set_trace_callback(lambda _: threads.add(threading.current_thread()))
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    async with open_store(path, SCHEMA) as store:
        for size in range(20):
            await store.commit({THINGS: {"a": ("a", size), "b": None}})
            await store.load()
    assert threads and threading.current_thread() not in threads


async def test_wide_rows_fit_the_oldest_sqlites_limit_on_parameters(tmp_path):
    wide = Table("wide", tuple(f"c{number}" for number in range(40)))
    script = f"CREATE TABLE wide (c0 PRIMARY KEY, {', '.join(wide.columns[1:])})"
    async with open_store(tmp_path / "test.db", Schema("test", [script], [wide])) as store:
        store._writer.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        await store.commit({wide: {key: (key,) * 40 for key in range(200)}})
        assert (await store.load()).rows(wide) == [(key,) * 40 for key in range(200)]


async def test_too_old_a_sqlite_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.7.17")
    with pytest.raises(GangerError, match=r"needs SQLite 3\.26\.0 or later.* has 3\.7\.17"):
        await rows(tmp_path / "test.db")
    assert not any(tmp_path.iterdir())
