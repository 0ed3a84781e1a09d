"""Writes a snapshot into a folder, and takes out again what nobody has changed.

The folder may be a user's while the agent is root. So every step is relative to a folder that is
already open, and none follows a link. Call it all in a thread.
"""

import hashlib
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from ganger.v1.snapshot_pb2 import Snapshot
from ganger_common.storage.snapshots import SnapshotStore

Owner = tuple[int, int]
"""A uid and a gid, or -1 for the agent's own."""
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def unpack(top: Path, snapshot: Snapshot, store: SnapshotStore, owner: Owner) -> None:
    """Adds what is missing. Whatever has one of the names already is let be."""
    for entry in snapshot.entries:
        *folders, name = entry.path.split(b"/")
        with suppress(FileExistsError, NotADirectoryError), _opened(top, folders, owner) as folder:
            if entry.digest:
                with store.file(entry).open("rb") as content:
                    _write(folder, name, content, 0o755 if entry.executable else 0o644, owner)
            elif entry.target:
                os.symlink(entry.target, name, dir_fd=folder)
            else:
                os.mkdir(name, 0o755, dir_fd=folder)
            if not entry.digest:
                os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)


def extract(top: Path, archive: tarfile.TarFile, owner: Owner) -> None:
    """Into an empty folder. Times are kept, since programs find their newest checkpoint by them."""
    folders = []
    for member in archive:
        parts = [part for part in os.fsencode(member.name).split(b"/") if part not in (b"", b".")]
        if b".." in parts:
            raise tarfile.TarError(f"{member.name[:200]!r} leads out of the folder")
        with _opened(top, parts if member.isdir() else parts[:-1], owner) as folder:
            if member.isdir():
                folders.append((parts, member.mtime))
            elif member.issym() and parts:
                os.symlink(member.linkname, parts[-1], dir_fd=folder)
                os.chown(parts[-1], *owner, dir_fd=folder, follow_symlinks=False)
            elif member.isreg() and parts and (content := archive.extractfile(member)):
                _write(folder, parts[-1], content, member.mode & 0o777, owner)
                os.utime(parts[-1], (member.mtime,) * 2, dir_fd=folder, follow_symlinks=False)
    for parts, mtime in folders:
        with _opened(top, parts, None) as folder:
            os.utime(folder, (mtime, mtime))


def walk(top: Path) -> Iterator[Path]:
    """All that is in a folder which only the agent can write to. A folder comes before its own."""
    waiting = [top]
    while waiting:
        for each in waiting.pop().iterdir():
            yield each
            if stat.S_ISDIR(each.lstat().st_mode):
                waiting.append(each)


def remove_unchanged(top: Path, snapshot: Snapshot) -> None:
    """Remove the files that are still as the snapshot has them."""
    for entry in (each for each in snapshot.entries if each.digest):
        *folders, name = entry.path.split(b"/")
        with (
            suppress(OSError),
            _opened(top, folders, None) as folder,
            open(name, "rb", opener=partial(_open_plainly, folder)) as file,
        ):
            found = os.fstat(file.fileno())
            alike = stat.S_ISREG(found.st_mode) and found.st_size == entry.size
            if alike and hashlib.file_digest(file, "sha256").digest() == entry.digest:
                os.unlink(name, dir_fd=folder)


def remove_emptied(top: Path, snapshot: Snapshot) -> None:
    """Copies are not synced, so a loss of power may leave a file's name without its content."""
    for entry in (each for each in snapshot.entries if each.size):
        *folders, name = entry.path.split(b"/")
        with suppress(OSError), _opened(top, folders, None) as folder:
            if not os.lstat(name, dir_fd=folder).st_size:
                os.unlink(name, dir_fd=folder)


@contextmanager
def _opened(top: Path, names: list[bytes], owner: Owner | None) -> Iterator[int]:
    """With an owner, folders that are missing are made."""
    folder = os.open(top, _FOLDER)
    try:
        for name in names:
            if owner is not None:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o755, dir_fd=folder)
                    os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)
            outer, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def _open_plainly(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)


def _write(folder: int, name: bytes, content: IO[bytes], mode: int, owner: Owner) -> None:
    with open(name, "xb", opener=partial(_open_plainly, folder)) as file:
        try:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fchown(file.fileno(), *owner)
            os.fchmod(file.fileno(), mode)
        except OSError:
            os.unlink(name, dir_fd=folder)
            raise
