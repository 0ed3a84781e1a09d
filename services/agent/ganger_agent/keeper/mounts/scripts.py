"""How a container comes to run a script as it was submitted. All here has the user's rights."""

# ruff: noqa: PTH103, PTH105, PTH108, PTH110, PTH114, PTH120, PTH123, PTH211
import contextlib
import os
import stat
import time
from collections.abc import Callable
from typing import Any

from ganger_agent.keeper.spawn import StartError
from ganger_agent.keeper.system.mounting import is_within
from ganger_agent.keeper.wire import Message

EDITING_SECONDS = 3.0
"""A file that is this new may be rewritten by a loop that submits it after each change."""


class Script:
    """A script as it was submitted, compared with the file that is at its path now."""

    def __init__(self, plan: Message) -> None:
        self.path: str = plan["path"]
        self.content: bytes = plan["content"].encode("latin-1")
        self.mode = 0o700 if plan["executable"] or os.access(self.path, os.X_OK) else 0o600
        self._sha256: str = plan["sha256"]
        self._prefix: str = plan["copy_prefix"]
        self._copy_is_shared: bool = plan["copy_is_shared"]
        self._mentions: list[list[int]] = plan["mentions"]

    @property
    def is_kept(self) -> bool:
        return not self._sha256

    @property
    def is_users_own(self) -> bool:
        return os.access(self.path, os.W_OK, effective_ids=True)

    @property
    def is_safer_as_a_copy(self) -> bool:
        """An edit that replaces the file undoes a mount on it, maybe before it has been read."""
        if not self.is_kept or self._copy_is_shared or not self._mentions:
            return False
        try:
            return abs(time.time() - os.stat(self.path).st_mtime) < EDITING_SECONDS  # noqa: PTH116
        except OSError:
            return False

    def is_unchanged(self, digest: Callable[[Any, str], Any] | None) -> bool:
        """`digest` is `hashlib.file_digest`, for one that is not kept."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return False
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            return False
        with open(descriptor, "rb") as file:
            if digest is not None and self._sha256:
                return bool(digest(file, "sha256").hexdigest() == self._sha256)
            return file.read(len(self.content) + 1) == self.content

    def refusal(self, cause: str) -> StartError:
        fate = "has changed" if os.path.exists(self.path) else "has gone"
        return StartError(f"{self.path} {fate} since the job was submitted, and {cause}")

    def copy(self, directory: str) -> list[str]:
        """Put it beside the file, where it finds the same neighbours; return what was made."""
        made = []
        if directory and is_within(self.path, directory):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
        # Python looks for modules beside the file that a link leads to.
        real, named = self._hidden(os.path.realpath(self.path)), self._hidden(self.path)
        draft = f"{real}.{os.urandom(4).hex()}"
        try:
            with open(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self.mode), "wb"
            ) as file:
                file.write(self.content)
            os.replace(draft, real)
            made.append(real)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        if os.path.islink(self.path):
            with contextlib.suppress(FileExistsError):
                os.symlink(real, named)
            made.append(named)
        return made

    def insertions(self) -> list[tuple[int, int, str]]:
        """What makes the command name the copy: an argument, an offset and text."""
        return [(argument, offset, self._prefix) for argument, offset in self._mentions]

    def _hidden(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        return f"{folder}/{self._prefix}{name}"
