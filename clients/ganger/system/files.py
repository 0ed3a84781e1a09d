"""Reading the files that people hand to Ganger, and writing those that hold secrets."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_FILE_BYTES

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Read UTF-8 text, with or without a byte-order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise GangerError(Reason.TOO_LARGE, f"{path}: larger than the limit of {limit:,} bytes")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise GangerError(Reason.INVALID_FILE, f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"{path}, line {line}: not UTF-8 text; save the file as UTF-8"
        raise GangerError(Reason.INVALID_FILE, message) from None


def manifests_in(folder: Path) -> list[Path]:
    """Not those in subfolders, where old versions and results tend to be kept."""
    try:
        paths = list(folder.iterdir())
    except OSError as error:
        raise GangerError(Reason.INVALID_FILE, f"{folder}: {error.strerror}") from None
    found = [
        path
        for path in paths
        if path.suffix.lower() in MANIFEST_SUFFIXES
        and not (path.name.startswith(".") or path.is_dir())
    ]
    if not found:
        message = f"{folder} has no .yaml, .yml or .json file; its subfolders are not searched"
        raise GangerError(Reason.INVALID_FILE, message)
    return sorted(found, key=lambda path: (path.name.casefold(), path.name))


def write_private(path: Path, data: bytes, *, sync: bool = True) -> None:
    """Replace a file in one step, with one that only its owner can read."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if sync:
                os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the file system into a refusal that names the place and the cause."""
    try:
        yield
    except OSError as error:
        message = f"cannot write to {path}: {error.strerror or error}"
        raise GangerError(Reason.STORAGE_FAILED, message) from None
