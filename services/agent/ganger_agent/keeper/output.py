"""What a keeper writes to a task's log directory. A full disk loses output, never the task."""

import contextlib
import errno
import os

from ganger_agent.keeper.output_file import OutputFile
from ganger_agent.keeper.segments import SegmentWriter
from ganger_agent.keeper.wire import JOURNAL, Message, encode

_CHUNK_BYTES = 65536
_LARGEST_PIPE_BYTES = 2**24
_BEGUN = encode({"begun": True})


class Journal:
    """Appends to a task's journal, from which a restarted agent learns what the task did."""

    def __init__(self, directory: str) -> None:
        """Record that the task has begun. If this raises, it must not."""
        self._file = os.open(f"{directory}/{JOURNAL}", os.O_WRONLY | os.O_APPEND)
        try:
            if os.write(self._file, _BEGUN) < len(_BEGUN):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            os.close(self._file)
            raise

    def append(self, line: bytes) -> None:
        try:
            os.write(self._file, line)
        except OSError:
            return

    def append_number(self, name: str, number: float | None) -> None:
        self.append(f'{{"{name}": {"null" if number is None else number}}}\n'.encode())

    def close(self, *, sync: bool) -> None:
        if sync:
            with contextlib.suppress(OSError):
                os.fsync(self._file)
        os.close(self._file)


class Log(SegmentWriter):
    """Copies a pipe to a task's log."""

    def __init__(self, directory: str, limit: int, account: Message | None) -> None:
        super().__init__(directory, limit)
        self.output_file: OutputFile | None = None
        self.source, self.sink = os.pipe()
        os.set_blocking(self.source, False)
        if account is not None:
            # So that the task can open /dev/stdout.
            with contextlib.suppress(OSError):
                os.fchown(self.sink, account["uid"], account["gid"])

    def write(self, data: bytes) -> None:
        super().write(data)
        if self.output_file is not None:
            self._note(self.output_file.write(data))

    def end_output_file(self, *, frozen: bool) -> None:
        """Before its writer is killed along with all else that the task has left."""
        if self.output_file is not None:
            if not frozen:
                self._drain()
            file, self.output_file = self.output_file, None
            self._note(file.close(wait=not frozen))

    def _note(self, text: str) -> None:
        if text:
            super().write(f"ganger: {text}\n".encode(errors="replace"))

    def pump(self) -> bool:
        """Move some output to the files; return whether there was any."""
        try:
            data = os.read(self.source, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if data:
            self.write(data)
        return bool(data)

    def remark(self, text: str) -> None:
        self.pump()
        self.write(f"ganger: {text}\n".encode(errors="replace"))

    def close(self) -> None:
        os.close(self.sink)
        self._drain()
        os.close(self.source)
        super().close()

    def _drain(self) -> None:
        # Bounded, in case a process that is no part of the task was handed the pipe.
        for _ in range(_LARGEST_PIPE_BYTES // _CHUNK_BYTES):
            if not self.pump():
                break
