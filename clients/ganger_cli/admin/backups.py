"""A cluster's directory as one archive, taken while it runs, and put back."""

import os
import shutil
import sqlite3
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce
from operator import or_
from pathlib import Path

from ganger.errors import GangerError, Reason
from ganger.system.files import writing
from ganger_cli.admin.directories import made
from ganger_cli.admin.token_recovery import BACKUP_LEDGER_FILE, has_joined_hosts, recover
from ganger_common.access.token_store import (
    LEDGER_FILE,
    LEDGER_FILES,
    Entries,
    read_entries,
    write_entries,
)
from ganger_common.config.cluster_dir import KEY_FILE, SETTINGS_FILE, ClusterDir
from ganger_common.settings import SERVICES
from ganger_common.storage.commit_counts import count_file
from ganger_common.storage.disks import require_local_disk
from ganger_common.storage.store import lock
from ganger_jobs.public import maintenance as jobs
from ganger_jobs.public.manifests import SITE_FILE
from ganger_nodes.public import maintenance as nodes
from ganger_scheduler.public import maintenance as scheduler

_DATABASES = [f"{name}.db" for name in SERVICES]
_REQUIRED = [SETTINGS_FILE, KEY_FILE, *_DATABASES]
_TLS_FILES = [f"tls/{who}.{what}" for who in ("ca", "server") for what in ("crt", "key")]
_PLAIN_FILES = [SETTINGS_FILE, KEY_FILE, SITE_FILE, "client.toml", "up.toml", *_TLS_FILES]
_MEMBERS = {*_PLAIN_FILES, *_DATABASES, LEDGER_FILE}
_LOCK_SECONDS, _LOCK_TRIES = 0.5, 20
"""A service waits five seconds for its own database before it counts the write as failed."""


class TokenFate(Enum):
    KEPT = auto()
    """The directory still had its list, with all that was revoked since the backup."""
    REVOKED = auto()
    UNDECIDED = auto()
    """To revoke the hosts' would stop their tasks, so the services wait for the admin."""


@dataclass(frozen=True)
class Restored:
    backup_time: float
    unfinished_jobs: int
    set_aside: Path | None
    """Where the files that were in the way have gone."""
    tokens: TokenFate
    other_cluster: bool
    """Whether what was set aside has another signing key."""


def back_up(cluster: ClusterDir, archive: Path) -> None:
    home = cluster.directory
    if missing := [name for name in _DATABASES if not (home / name).exists()]:
        message = f"{home} has no {missing[0]}: all three services must have run on this directory"
        raise GangerError(Reason.NOT_FOUND, message)
    with writing(archive), _scratch(archive.parent) as scratch:
        if archive.exists():
            raise GangerError(Reason.ALREADY_EXISTS, f"{archive} exists: nothing was written")
        _copy_databases(home, scratch)
        write_entries(scratch / LEDGER_FILE, cluster.ledger.entries())
        with (draft := scratch / "draft").open("wb") as file:
            draft.chmod(0o600)
            with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3, dereference=True) as tar:
                for name in sorted(_MEMBERS):
                    if (source := (home if name in _PLAIN_FILES else scratch) / name).exists():
                        tar.add(source, name, filter=_private)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(archive)


def _private(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """For whoever unpacks it with tar."""
    member.mode = 0o600
    return member


def _copy_databases(home: Path, scratch: Path) -> None:
    """Copy all as they were at one instant, which is what a power cut would have left.

    No service announces what it has not committed, so they can always go on from such a state.
    Their commits are held up only while the reads begin.
    """
    try:
        with ExitStack() as stack:
            sources = [stack.enter_context(_connected(home / name)) for name in _DATABASES]
            with _commits_held([home / name for name in _DATABASES]):
                for source in sources:
                    source.execute("BEGIN")
                    source.execute("SELECT * FROM origin").fetchall()
            for name, source in zip(_DATABASES, sources, strict=True):
                with _connected(scratch / name) as copy:
                    source.backup(copy)
    except sqlite3.DatabaseError as error:
        message = f"cannot copy the databases in {home}: {error}"
        raise GangerError(Reason.STORAGE_FAILED, message) from None


@contextmanager
def _commits_held(paths: list[Path]) -> Iterator[None]:
    for tries_left in reversed(range(_LOCK_TRIES)):
        with ExitStack() as locks:
            try:
                for path in paths:
                    locks.enter_context(_connected(path, _LOCK_SECONDS)).execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                if tries_left:
                    continue
                raise
            yield
            return


def _connected(path: Path, patience: float = 5) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, timeout=patience, isolation_level=None))


async def restore(archive: Path, home: Path, *, replace: bool, rerun: bool) -> Restored:
    """Nothing in the directory changes until all of the archive has been read and found good."""
    async with AsyncExitStack() as stack:
        stack.enter_context(writing(home))
        stack.enter_context(made(home))
        require_local_disk(home)
        if not replace and any((home / name).exists() for name in _REQUIRED):
            message = f"{home} holds a cluster: stop its services and give --replace"
            raise GangerError(Reason.ALREADY_EXISTS, message)
        for name in ("up.db", *_DATABASES):
            try:
                lock(home / name, stack.enter_context(ExitStack()))
            except GangerError:
                message = f"the cluster in {home} is running: stop all three services first"
                raise GangerError(Reason.WRONG_STATE, message) from None
        scratch = stack.enter_context(_scratch(home))
        backup_time = _unpack(archive, scratch)
        cluster = ClusterDir.load(scratch)
        unfinished = await _bring_up_to_date(cluster, rerun=rerun)
        key = (home / KEY_FILE).read_bytes().strip() if (home / KEY_FILE).exists() else b""
        other = len(key) >= len(cluster.key) and key != cluster.key
        fate = _settle_tokens(cluster, None if other else _surviving_entries(home))
        return Restored(backup_time, unfinished, _swap(scratch, home), fate, other)


def _unpack(archive: Path, scratch: Path) -> float:
    """Take out the files that a backup has, whatever else it holds. Return when it was made."""
    times = {}
    try:
        with tarfile.open(archive, "r:gz") as tar:
            for member in tar:
                if member.isfile() and member.name in _MEMBERS:
                    (path := scratch / member.name).parent.mkdir(mode=0o700, exist_ok=True)
                    path.touch(mode=0o600)
                    source = tar.extractfile(member)
                    assert source is not None
                    with path.open("wb") as file:
                        shutil.copyfileobj(source, file)
                        file.flush()
                        os.fsync(file.fileno())
                    times[member.name] = member.mtime
            # The checksum is checked only at the very end.
            while tar.fileobj is not None and tar.fileobj.read(2**20):
                pass
    except (tarfile.TarError, zlib.error, EOFError, OSError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged, or not a backup ({error})"
        raise GangerError(Reason.INVALID_FILE, f"cannot unpack {archive}: {cause}") from None
    if missing := [name for name in _REQUIRED if name not in times]:
        raise GangerError(Reason.INVALID_FILE, f"{archive} is not a backup: it has no {missing[0]}")
    return times["jobs.db"]


async def _bring_up_to_date(cluster: ClusterDir, *, rerun: bool) -> int:
    await nodes.after_restore(cluster.database("nodes"))
    await scheduler.after_restore(cluster.database("scheduler"), time.time())
    return await jobs.after_restore(cluster.database("jobs"), time.time(), doubt=not rerun)


def _surviving_entries(home: Path) -> Entries | None:
    found = []
    for name in LEDGER_FILES:
        with suppress(GangerError):  # Damage may be the reason for the restore.
            found.append(read_entries(home / name))
    return reduce(or_, readable) if (readable := [each for each in found if each]) else None


def _settle_tokens(restored: ClusterDir, surviving: Entries | None) -> TokenFate:
    """A restore must not bring back a token that was revoked after the backup."""
    backed_up = read_entries(path := restored.directory / LEDGER_FILE)
    if surviving is not None:
        restored.ledger.write(surviving | (backed_up or Entries()))
        return TokenFate.KEPT
    if backed_up is None:
        return TokenFate.UNDECIDED
    path.rename(restored.directory / BACKUP_LEDGER_FILE)
    if has_joined_hosts(backed_up):
        return TokenFate.UNDECIDED
    recover(restored, "none")
    return TokenFate.REVOKED


def _swap(scratch: Path, home: Path) -> Path | None:
    """The settings go first and come last, so no service starts on half a restore."""
    names = {name.partition("/")[0] for name in (*_MEMBERS, *LEDGER_FILES, BACKUP_LEDGER_FILE)}
    names |= {count_file(home / name).name for name in _DATABASES}
    others = sorted(names - {SETTINGS_FILE})
    journals = [f"{name}-{kind}" for name in others for kind in ("wal", "shm", "journal")]
    aside = None
    if old := [name for name in (SETTINGS_FILE, *others, *journals) if (home / name).exists()]:
        aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-"), dir=home))
        for name in old:
            (home / name).rename(aside / name)
    for name in (*others, SETTINGS_FILE):
        with suppress(FileNotFoundError):
            (scratch / name).rename(home / name)
    return aside


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".ganger-", dir=parent) as name:
        yield Path(name)
