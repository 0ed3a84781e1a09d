"""Unpacks a tar archive that a job sent, trusting nothing in it.

All goes into a hidden folder first, with links made last so that nothing is written through one.
Only a whole archive is moved to its place, and that move follows no link either.
"""

import contextlib
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

from ganger.errors import GangerError, Reason

_CHUNK_BYTES = 2**17
_MOST_HEADER_BYTES = 2**20
_MOST_WARNINGS = 100


@dataclass
class Copied:
    """What `copy` fetched."""

    path: Path
    files: int = 0
    size: int = 0
    """Of all the files, in bytes."""
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        if len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(text)


def _unsound(cause: str) -> GangerError:
    return GangerError(Reason.INVALID_FILE, f"nothing was copied, as the host sent {cause}")


class _Source:
    """A file for tarfile, which would hold a header of any length in memory."""

    def __init__(self, receive: Callable[[], bytes]) -> None:
        self._receive = receive
        self._rest = memoryview(b"")
        self.allowance = _MOST_HEADER_BYTES

    def read(self, size: int) -> bytes:
        rest = self._rest or memoryview(self._receive())
        data, self._rest = bytes(rest[:size]), rest[size:]
        self.allowance -= len(data)
        if self.allowance < 0:
            raise _unsound("a header that is too long")
        return data


class Unpacking:
    """One try at one copy. `receive` gives the archive's pieces, then nothing, or it raises."""

    def __init__(self, target: Path, receive: Callable[[], bytes]) -> None:
        self._target = target
        self._receive = receive
        self._copied = Copied(target)
        self._links: list[tuple[Path, str]] = []

    def run(self) -> Copied:
        target = self._target
        try:
            near = target if _is_folder(target) else target.parent
            with tempfile.TemporaryDirectory(prefix=".ganger-cp-", dir=near) as hidden:
                top = Path(hidden, "copy")
                self._unpack(top)
                while self._receive():
                    pass  # The stream's end says whether the archive is sound.
                self._make_links(top)
                _require_room(top, target)
                _move(top, target)
        except OSError as error:
            message = f"cannot write {target}: {error.strerror or error}"
            raise GangerError(Reason.STORAGE_FAILED, message) from None
        except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
            raise _unsound(f"a damaged archive ({error})") from None
        return self._copied

    def _unpack(self, top: Path) -> None:
        source = _Source(self._receive)
        with tarfile.open(fileobj=cast(IO[bytes], source), mode="r|", bufsize=_CHUNK_BYTES) as tar:
            if (first := tar.next()) is None or not (first.isdir() or first.isreg()):
                raise _unsound("neither a file nor a folder")
            member: tarfile.TarInfo | None = first
            while member is not None:
                if member is not first and first.isreg():
                    raise _unsound("more than the one file")
                source.allowance = member.size + _MOST_HEADER_BYTES
                self._take(tar, member, top, top if member is first else _beneath(top, member.name))
                tar.members.clear()  # type: ignore[attr-defined]
                source.allowance = _MOST_HEADER_BYTES
                member = tar.next()

    def _take(self, tar: tarfile.TarFile, member: tarfile.TarInfo, top: Path, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.isdir():
            path.mkdir(member.mode & 0o777 | 0o700, exist_ok=True)
        elif member.issym():
            self._links.append((path, member.linkname))
        elif member.islnk():
            with _beneath(top, member.linkname).open("rb") as earlier:
                self._write(path, member, earlier)
        elif member.isreg() and not member.issparse():
            self._write(path, member, cast(IO[bytes], tar.extractfile(member)))
        else:
            self._copied.warn(f"{member.name}: left out, as it is neither a file nor a folder")

    def _write(self, path: Path, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with os.fdopen(os.open(path, flags, member.mode & 0o777 | 0o600), "wb") as file:
            shutil.copyfileobj(content, file, _CHUNK_BYTES)
            self._copied.files += 1
            self._copied.size += file.tell()
        with contextlib.suppress(OverflowError, ValueError):
            os.utime(path, (member.mtime, member.mtime))

    def _make_links(self, top: Path) -> None:
        for path, target in self._links:
            # A ".." after a name might climb out of another link, so only leading ones will do.
            parts = Path(target).parts
            climbs = parts.count("..")
            depth = len(path.relative_to(top).parts) - 1
            if not target or target[0] == "/" or climbs > depth or ".." in parts[climbs:]:
                name = path.relative_to(top)
                self._copied.warn(f"{name}: left out, as it links to {target}, outside the copy")
            else:
                path.symlink_to(target)


def _beneath(top: Path, name: str) -> Path:
    if name.startswith("/") or ".." in name.split("/"):
        raise _unsound(f"the name {name[:200]!r}, which leads out of the folder")
    return top / name


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _require_room(new: Path, place: Path) -> None:
    """Before anything moves, so that a refusal changes nothing."""
    if not os.path.lexists(place):
        return
    if _is_folder(new) != _is_folder(place):
        kind = "a folder" if _is_folder(place) else "not a folder"
        message = f"nothing was copied, as {place} is in the way: it is {kind}, unlike the job's"
        raise GangerError(Reason.ALREADY_EXISTS, message)
    if _is_folder(new):
        for each in new.iterdir():
            _require_room(each, place / each.name)
    elif not (place.is_file() or place.is_symlink()):
        message = f"nothing was copied, as {place} is in the way: it is a device or a pipe"
        raise GangerError(Reason.ALREADY_EXISTS, message)


def _move(new: Path, place: Path) -> None:
    if _is_folder(place):
        for each in new.iterdir():
            _move(each, place / each.name)
    else:
        new.replace(place)
