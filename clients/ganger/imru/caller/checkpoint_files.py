"""A run's checkpoint on the caller's disk, from which a later caller goes on."""

import errno
import fcntl
import os
import pickle
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ganger.errors import GangerError, Reason
from ganger.imru.pickling import Buffer

KEPT_DAYS = 30
"""In the default folder."""
_MAGIC = b"ganger imru checkpoint 1\n"


@dataclass(frozen=True)
class Checkpoint:
    rounds: int
    results: int
    """How many results those rounds gave."""
    by_rank: Mapping[int, Sequence[Buffer]]


@dataclass(frozen=True)
class Saved:
    mappers: int
    checkpoint: Checkpoint | None
    untaken: Sequence[Sequence[Buffer]]
    results: int
    """How many have come, which may be more than the checkpoint's."""
    complete: bool


def default_path(name: str) -> Path:
    """Also clears away the old ones beside it."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    folder = Path(state) / "ganger" / "imru"
    with suppress(OSError):
        for path in folder.glob("*.checkpoint*"):
            if time.time() - path.stat().st_mtime > KEPT_DAYS * 86400:
                path.unlink()
    return folder / f"{name}.checkpoint"


class CheckpointFile:
    """Held by one caller at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._draft, self._lock = Path(f"{path}.draft"), Path(f"{path}.lock")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._held = os.open(self._lock, os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            remedy = "name another place with JobSettings(checkpoint=...)"
            message = f"cannot keep a checkpoint in {path.parent}: {error.strerror}; {remedy}"
            raise GangerError(Reason.STORAGE_FAILED, message) from None
        try:
            fcntl.flock(self._held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):  # Else the file system has no locks.
                os.close(self._held)
                raise GangerError(Reason.WRONG_STATE, f"another run is using {path}") from None

    def read(self) -> Saved | None:
        try:
            with self.path.open("rb") as file:
                if file.read(len(_MAGIC)) != _MAGIC:
                    raise pickle.UnpicklingError
                mappers, checkpoint, untaken, results, complete = pickle.load(file)
        except FileNotFoundError:
            return None
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            cause = getattr(error, "strerror", None) or "it is damaged, or not an IMRU checkpoint"
            raise GangerError(Reason.INVALID_FILE, f"{self.path}: {cause}") from None
        if checkpoint is not None:
            checkpoint = Checkpoint(*checkpoint)
        return Saved(mappers, checkpoint, untaken, results, complete)

    def write(self, saved: Saved) -> None:
        """Replaces the last one in one step."""
        checkpoint: Any = saved.checkpoint
        if checkpoint is not None:
            by_rank = {rank: _in_place(parts) for rank, parts in checkpoint.by_rank.items()}
            checkpoint = checkpoint.rounds, checkpoint.results, by_rank
        untaken = list(map(_in_place, saved.untaken))
        try:
            self._draft.touch(mode=0o600)
            with self._draft.open("wb") as file:
                file.write(_MAGIC)
                fields = saved.mappers, checkpoint, untaken, saved.results, saved.complete
                pickle.dump(fields, file, 5)
                file.flush()
                os.fsync(file.fileno())
            self._draft.replace(self.path)
        finally:
            self._draft.unlink(missing_ok=True)

    def release(self) -> None:
        with suppress(OSError):
            self._lock.unlink()
        os.close(self._held)


def _in_place(parts: Sequence[Buffer]) -> list[pickle.PickleBuffer]:
    """So that pickle writes them with no copy."""
    return list(map(pickle.PickleBuffer, parts))
