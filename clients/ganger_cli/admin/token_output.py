"""Keeps a token that is printed to a file from the file's other readers."""

import os
import stat
import sys
from contextlib import suppress

from ganger.errors import GangerError, Reason


def make_output_private() -> None:
    """Call it before the secret is made. A shell's `>` gives a file that all can read."""
    if not stat.S_ISREG(mode := _output_mode()) or not mode & 0o077:
        return
    with suppress(OSError):
        os.fchmod(sys.stdout.fileno(), mode & 0o700)
    if _output_mode() & 0o044:
        message = "others can read the file that this would print a token to: use one of your own"
        raise GangerError(Reason.FORBIDDEN, message)


def output_is_journal() -> bool:
    """systemd names the journal's device and inode, as `DEVICE:INODE`."""
    with suppress(OSError):
        output = os.fstat(sys.stdout.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{output.st_dev}:{output.st_ino}"
    return False


def _output_mode() -> int:
    with suppress(OSError, AttributeError):  # Standard output may be closed, or no file at all.
        return os.fstat(sys.stdout.fileno()).st_mode
    return 0
