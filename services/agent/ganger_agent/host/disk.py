"""The agent's own directories: whether they can be written to, and clearing them."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

ROOM_BYTES = 256 * 2**10
"""A disk with less would be full again as soon as a task started."""


async def check_directories(modes: Mapping[Path, int]) -> str:
    """Returns the first fault, if any. One that is missing is made again, with its mode."""
    return await asyncio.to_thread(_check, modes)


def _check(modes: Mapping[Path, int]) -> str:
    for directory, mode in modes.items():
        try:
            if not directory.exists():
                directory.mkdir(mode, exist_ok=True)
                directory.chmod(mode)
            with tempfile.TemporaryFile(dir=directory, prefix=".") as file:
                file.write(bytes(ROOM_BYTES))
        except OSError as error:
            return f"the agent cannot write to {directory}: {error.strerror}"
    return ""


def remove_tree(path: Path | str) -> None:
    """Of one that a task has filled, and so may be huge. Call it in a thread."""
    with contextlib.suppress(RecursionError):  # Too deep, for Python before 3.13.
        shutil.rmtree(path, ignore_errors=True)
