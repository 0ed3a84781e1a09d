"""tokens.db: the tokens that were issued, without their text, and what has been revoked.

To lose a revocation would let its token in again, so all is kept in two files, and either is
enough. Unlike a service's database they have several writers, for `ganger init` and `ganger up`
issue tokens while no service runs. The methods block.
"""

import json
import shlex
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ganger.errors import GangerError, Reason
from ganger_common.access.tokens import Claims, Revocations
from ganger_common.identity import Identity, Role

LEDGER_FILE = "tokens.db"
LEDGER_FILES = (LEDGER_FILE, "tokens-copy.db")
_VERSION = 1
_TABLES = (
    """CREATE TABLE IF NOT EXISTS tokens (
        id TEXT PRIMARY KEY, user TEXT NOT NULL, role TEXT NOT NULL, groups TEXT NOT NULL,
        scope TEXT NOT NULL, issue_time REAL NOT NULL, expire_time INTEGER NOT NULL,
        issuer TEXT NOT NULL, request TEXT NOT NULL
    )""",
    "CREATE TABLE IF NOT EXISTS revocations (subject TEXT PRIMARY KEY, revoke_time REAL NOT NULL)",
    f"PRAGMA user_version = {_VERSION}",
)
_ADD = "INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_REVOKE = """INSERT INTO revocations VALUES (?1, ?2)
    ON CONFLICT (subject) DO UPDATE SET revoke_time = ?2 WHERE revoke_time < ?2"""


class Issued(NamedTuple):
    claims: Claims
    issuer: str
    request: str = ""
    """A digest by which a repeat of the request is known."""


@dataclass(frozen=True)
class Entries:
    tokens: Sequence[Issued] = ()
    revocations: Revocations = field(default_factory=dict)

    def __or__(self, other: "Entries") -> "Entries":
        by_id = {each.claims.id: each for each in (*self.tokens, *other.tokens)}
        tokens = sorted(by_id.values(), key=lambda each: (each.claims.issue_time, each.claims.id))
        latest_last = sorted([*self.revocations.items(), *other.revocations.items()])
        return Entries(tokens, dict(latest_last))


class Ledger:
    def __init__(self, directory: Path) -> None:
        self.paths = [directory / name for name in LEDGER_FILES]
        self.recovery = f"ganger tokens recover --dir {shlex.quote(str(directory))}"

    @property
    def is_lost(self) -> bool:
        return not any(map(_is_written, self.paths))

    def entries(self) -> Entries:
        found = [entries for path in self.paths if (entries := read_entries(path)) is not None]
        if not found:
            raise GangerError(
                Reason.WRONG_DATABASE,
                f"{self.paths[0]} is missing, so revoked tokens would be good again: put back "
                f"the latest one, or say which tokens to trust with `{self.recovery} --keep hosts`",
            )
        return found[0] | found[-1]

    def tokens(self) -> Sequence[Issued]:
        """Those that have not expired, oldest first."""
        return self.entries().tokens

    def revocations(self) -> dict[str, float]:
        return dict(self.entries().revocations)

    def add(self, *tokens: Issued) -> None:
        self._extend(Entries(tokens))
        for path in self.paths:
            with _opened(path) as database:
                database.execute("DELETE FROM tokens WHERE expire_time <= ?", [time.time()])

    def revoke(self, revocations: Revocations) -> None:
        """Writes nothing if it has them all."""
        self._extend(Entries(revocations=revocations))

    def mend(self) -> None:
        """Give each file what only the other has."""
        self.write(self.entries())

    def write(self, entries: Entries) -> None:
        """Add to both files. One that is missing is made, and will be taken for the whole list."""
        for path in self.paths:
            write_entries(path, entries)

    def standing(self, holders: list[Identity], lifetime: float, issuer: str) -> list[Claims]:
        """For each holder, the good token that this issuer gave it before, or else a new one."""
        entries = self.entries()
        known = {
            each.claims.identity: each.claims
            for each in entries.tokens
            if each.issuer == issuer and not each.claims.revoked_by(entries.revocations)
        }
        if new := {who: Claims.new(who, lifetime) for who in holders if who not in known}:
            self.add(*(Issued(claims, issuer) for claims in new.values()))
        return [known.get(who) or new[who] for who in holders]

    def _extend(self, news: Entries) -> None:
        self.write(news if all(map(_is_written, self.paths)) else self.entries() | news)


def read_entries(path: Path) -> Entries | None:
    """One file's, without the tokens that have expired. None if it is missing or empty."""
    if not _is_written(path):
        return None
    with _opened(path) as database:
        if not _version(database, path):
            return None
        sql = "SELECT * FROM tokens WHERE expire_time > ?"
        rows = database.execute(sql, [time.time()]).fetchall()
        revocations = dict(database.execute("SELECT subject, revoke_time FROM revocations"))
    tokens = [
        Issued(
            Claims(id_, Identity(user, Role(role), tuple(json.loads(groups)), scope), *times),
            issuer,
            request,
        )
        for id_, user, role, groups, scope, *times, issuer, request in rows
    ]
    return Entries(tokens, revocations)


def write_entries(path: Path, entries: Entries) -> None:
    """Add to one file. A new one gets its tables in the same transaction."""
    with _opened(path) as database:
        database.execute("BEGIN IMMEDIATE")
        for statement in () if _version(database, path) else _TABLES:
            database.execute(statement)
        for claims, issuer, request in entries.tokens:
            who, times = claims.identity, (claims.issue_time, claims.expire_time)
            row = (claims.id, who.user, who.role, json.dumps(who.groups), who.scope, *times)
            database.execute(_ADD, (*row, issuer, request))
        database.executemany(_REVOKE, entries.revocations.items())


def _is_written(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _version(database: sqlite3.Connection, path: Path) -> int:
    [(version,)] = database.execute("PRAGMA user_version")
    if version > _VERSION:
        message = f"{path} was written by a newer Ganger: upgrade Ganger"
        raise GangerError(Reason.WRONG_STATE, message)
    return int(version)


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    try:
        if not path.exists():
            path.touch(mode=0o600)
        with closing(sqlite3.connect(path)) as database, database:
            yield database
    except (OSError, sqlite3.OperationalError) as error:
        raise GangerError(Reason.STORAGE_FAILED, f"cannot use {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        message = f"{path} is damaged ({error}): delete it, and start the services again"
        raise GangerError(Reason.STORAGE_FAILED, message) from None
