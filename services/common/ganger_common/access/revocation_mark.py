"""One number in the cluster's directory, by which a service knows that it has missed a revocation.

A service that was down for one, and starts while the nodes service is down, could not otherwise
tell. The number is the sum of the revocations' times. None is ever dropped or moved back, so a
service that lacks any has a smaller sum. A directory without the file cannot say what was revoked.
"""

import os
import shlex
from pathlib import Path

from ganger.errors import GangerError, Reason
from ganger.system.files import write_private, writing
from ganger_common.core.revocations import Revocations

MARK_FILE = "tokens.mark"


def mark_of(revocations: Revocations) -> int:
    return sum(round(time * 10**6) for time in revocations.values())


def read_mark(directory: Path) -> int | None:
    """None if it is missing or damaged."""
    path = directory / MARK_FILE
    try:
        return int(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, ValueError):
        return None
    except OSError as error:
        raise GangerError(Reason.STORAGE_FAILED, f"cannot read {path}: {error.strerror}") from None


def raise_mark(directory: Path, mark: int) -> None:
    """For whoever holds the nodes service's database, once that has the revocations."""
    if (old := read_mark(directory)) is not None and old >= mark:
        return
    with writing(path := directory / MARK_FILE):
        write_private(path, f"{mark}\n".encode())
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def recovery_command(directory: Path) -> str:
    return f"ganger tokens recover --dir {shlex.quote(str(directory))} --keep hosts"


def mark_is_lost(directory: Path) -> GangerError:
    return GangerError(
        Reason.WRONG_DATABASE,
        f"{directory / MARK_FILE} is missing or damaged, so revoked tokens could be good again: "
        f"put back the latest one, or say which to trust with `{recovery_command(directory)}`",
    )
