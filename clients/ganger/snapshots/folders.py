"""Reads a folder of the submitter's. It all waits on the disk, so call it in a thread."""

import hashlib
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ganger.errors import GangerError, Reason
from ganger.snapshots import listing
from ganger.snapshots.ignoring import Ignored
from ganger.v1.snapshot_pb2 import Snapshot, SnapshotEntry

_NAMED = 5


class FileChangedError(GangerError):
    """A file no longer has the content that it was listed with."""


def take_snapshot(folder: Path, limit: int) -> tuple[Snapshot, list[str]]:
    """The listing, and warnings. No file is opened until the folder is known to be small enough."""
    with _reading(folder):
        entries, sizes, left_out = _walk(folder.resolve(strict=True))
        listing.check_size(str(folder), [(size, path) for path, size in sizes.items()], limit)
        for entry in entries:
            if entry.path in sizes:
                _describe(folder, entry)
    snapshot = Snapshot(entries=sorted(entries, key=lambda entry: entry.path))
    listing.check_listing(str(folder), snapshot)
    warnings = [f"{folder}: left out {why}" for why in sorted(left_out)[:_NAMED]]
    if len(left_out) > _NAMED:
        warnings.append(f"{folder}: left out {len(left_out) - _NAMED:,} more like those")
    if not sizes:
        warnings.append(f"{folder} has no files that git would not ignore")
    return snapshot, warnings


def contents(folder: Path, entries: Iterable[SnapshotEntry]) -> Iterator[bytes]:
    """The entries' bytes, one file after another, without any appended since the listing."""
    piece = bytearray()
    for entry in entries:
        path, digest, left = folder / os.fsdecode(entry.path), hashlib.sha256(), entry.size
        changed = FileChangedError(Reason.WRONG_STATE, f"{path} keeps changing while it is sent")
        if not path.exists():
            raise changed
        with _reading(folder), path.open("rb") as file:
            while left:
                if len(piece) >= listing.PIECE_BYTES:
                    yield bytes(piece)
                    piece.clear()
                if not (data := file.read(min(left, listing.PIECE_BYTES))):
                    raise changed
                digest.update(data)
                piece += data
                left -= len(data)
        if digest.digest() != entry.digest:
            raise changed
    yield bytes(piece)


def _walk(root: Path) -> tuple[list[SnapshotEntry], dict[bytes, int], list[str]]:
    """The entries, the size of each that is a file, and what cannot be sent."""
    entries: list[SnapshotEntry] = []
    sizes, left_out = {}, []
    waiting = [(root, b"", Ignored.at(root))]
    while waiting:
        folder, prefix, ignored = waiting.pop()
        before = len(entries) + len(waiting)
        with os.scandir(folder) as found:
            for each in found:
                is_folder = each.is_dir(follow_symlinks=False)
                if each.name == ".git" or ignored.covers(each.path, is_folder=is_folder):
                    continue
                place, path = Path(each.path), prefix + os.fsencode(each.name)
                if is_folder:
                    waiting.append((place, path + b"/", ignored.within(place)))
                elif each.is_file(follow_symlinks=False):
                    entries.append(SnapshotEntry(path=path))
                    sizes[path] = each.stat().st_size
                elif not each.is_symlink():
                    left_out.append(f"{listing.shown(path)}, which is not a regular file")
                elif target := _target(root, place, path):
                    entries.append(SnapshotEntry(path=path, target=target))
                else:
                    left_out.append(f"{listing.shown(path)}, a link that leads out of the folder")
                if len(entries) + len(waiting) > listing.MAX_ENTRIES:
                    raise _too_many(root, [*(e.path for e in entries), *(w[1] for w in waiting)])
        if prefix and len(entries) + len(waiting) == before:
            entries.append(SnapshotEntry(path=prefix[:-1]))
    return entries, sizes, left_out


def _too_many(root: Path, paths: list[bytes]) -> GangerError:
    tops = Counter(path.partition(b"/")[0] if b"/" in path else b"." for path in paths)
    [(top, count)] = tops.most_common(1)
    return listing.too_many(str(root), f", at least {count:,} of them in {listing.shown(top)}")


def _target(root: Path, link: Path, path: bytes) -> bytes:
    """As it would be written in a copy. Empty if it leads out."""
    if not (end := Path(os.path.realpath(link))).is_relative_to(root):
        return b""
    written = bytes(link.readlink())
    inside = listing.stays_inside(path, written)
    return written if inside else os.fsencode(os.path.relpath(end, link.parent))


def _describe(folder: Path, entry: SnapshotEntry) -> None:
    with (folder / os.fsdecode(entry.path)).open("rb") as file:
        entry.digest = hashlib.file_digest(file, "sha256").digest()
        entry.size = file.tell()
        entry.executable = bool(os.fstat(file.fileno()).st_mode & stat.S_IXUSR)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"--workdir: cannot read {error.filename or folder}: {error.strerror}"
        raise GangerError(Reason.INVALID_FILE, message) from None
