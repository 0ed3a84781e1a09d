"""Databases, read without being touched: sound, of a known format, and of one cluster."""

import os
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path

from ganger.errors import GangerError
from ganger_cli.doctor.findings import Finding, ok, problem
from ganger_common.identity import SERVICE_OWNER_PREFIX
from ganger_common.storage import commit_counts
from ganger_common.storage.copies import is_written
from ganger_common.storage.interface import Schema

SCAN_SECONDS = 1.0
RESTORE = "stop the services, and `ganger restore BACKUP --replace`"
_UPGRADE = "upgrade Ganger, or restore an older backup"


def opened(path: Path) -> closing[sqlite3.Connection]:
    # Beside a database that was closed in good order, even a reader would leave a new log.
    logged = any(Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
    mode = "mode=ro" if logged else "mode=ro&immutable=1"
    return closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True, timeout=SCAN_SECONDS))


def check_database(path: Path, schema: Schema | None, *, if_damaged: str = RESTORE) -> Finding:
    """With no schema, only its soundness."""
    try:
        with opened(path) as database:
            [(version,)] = database.execute("PRAGMA user_version")
            if schema and version:
                [(component,)] = database.execute("SELECT component FROM origin")
                if component != schema.component:
                    message = f"it belongs to {component}, not to {schema.component}"
                    return problem(path.name, message, f"put the right file back, or {if_damaged}")
                if version > len(schema.migrations):
                    known = f"format {version}; this one reads up to {len(schema.migrations)}"
                    return problem(path.name, f"a newer Ganger wrote it ({known})", _UPGRADE)
            verdict = _scan(database)
    except (sqlite3.DatabaseError, ValueError) as error:
        if not os.access(path, os.R_OK):
            return problem(path.name, "you may not read it", "run this as the directory's owner")
        return problem(path.name, f"it is damaged: {error}", if_damaged)
    if verdict not in ("ok", None):
        return problem(path.name, f"it is damaged: {' '.join(str(verdict).split())}", if_damaged)
    sound = "sound" if verdict else f"sound as far as {SCAN_SECONDS:g} s of reading shows"
    return ok(path.name, f"{sound}, format {version}")


def _scan(database: sqlite3.Connection) -> str | None:
    """SQLite's verdict on the database, or None if it is too large to read through now."""
    deadline = time.monotonic() + SCAN_SECONDS
    database.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    try:
        return str(database.execute("PRAGMA quick_check(1)").fetchone()[0])
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
            raise
        return None


def check_age(path: Path) -> Iterator[Finding]:
    """Only for a database that no service has open, whose count stands still."""
    try:
        with suppress(sqlite3.DatabaseError, ValueError, OSError), opened(path) as database:
            [(database_id, commits)] = database.execute(commit_counts.READ)
            commit_counts.require_latest(path, database_id, commits)
    except GangerError:
        message = "it is an older copy of the one that was here"
        yield problem(path.name, message, f"put the newer one back, or {RESTORE}")


def check_kinship(paths: Mapping[str, Path], started: Collection[str]) -> Iterator[Finding]:
    """Each service remembers its peers' databases, and refuses any other."""
    ids: dict[str, str] = {}
    known: dict[str, dict[str, str]] = {}
    for name, path in paths.items():
        # A damaged database has its own finding.
        with suppress(sqlite3.DatabaseError, ValueError), opened(path) as database:
            [(ids[name],)] = database.execute("SELECT database_id FROM origin")
            known[name] = dict(database.execute("SELECT name, database_id FROM peers"))
    for name, path in paths.items():
        aliases = (name, f"{SERVICE_OWNER_PREFIX}{name}/{name}")
        knew = {other: peers[a] for other, peers in known.items() for a in aliases if a in peers}
        fix = f"put the original back, or {RESTORE}"
        if (knew or name in started) and not is_written(path):
            yield problem(path.name, "it is missing or empty, but this cluster has had one", fix)
        elif others := [other for other, id_ in knew.items() if id_ != ids.get(name, id_)]:
            message = f"it is not the one that {' and '.join(others)} knew, and would be refused"
            yield problem(path.name, message, fix)
