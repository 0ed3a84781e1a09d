"""A log on disk: files that are each named for the offset at which they start.

Output that is not kept leaves a gap in the offsets, so a reader always knows how much is missing.
"""

# ruff: noqa: PTH108
import contextlib
import os
from collections.abc import Iterable

SEGMENTS = 32
"""About how many make up a log that has reached its limit."""
START_SEGMENTS = 4
"""How many of those are the log's start, which stays."""
AFTER_LOSS = ".lost"
"""Ends the name of a segment that follows output which the disk did not take."""
_MOST_FILES = 1024
"""A disk that is full on and off makes many short segments."""
_LONG_LINE_BYTES = 65536
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class Segment:
    def __init__(self, name: str, size: int = 0) -> None:
        self.name = name
        self.start = int(name.removesuffix(AFTER_LOSS))
        self.size = size

    @property
    def end(self) -> int:
        return self.start + self.size


def list_segments(directory: str) -> list[Segment]:
    """In order. Raises OSError if the directory cannot be read."""
    while True:
        with os.scandir(directory) as entries:
            found = [each for each in entries if each.name.removesuffix(AFTER_LOSS).isdecimal()]
        # Whoever removes one may have put another in its place.
        with contextlib.suppress(FileNotFoundError):
            segments = [Segment(each.name, each.stat().st_size) for each in found]
            return sorted(segments, key=lambda each: each.start)


class SegmentWriter:
    """Keeps a log within a limit by dropping its middle. A full disk loses output, and no more."""

    def __init__(self, directory: str, limit: int, existing: Iterable[Segment] = ()) -> None:
        self._directory = directory
        self._limit = limit
        self._most = max(limit // SEGMENTS, 1)
        self._enough = self._most - min(self._most // 2, _LONG_LINE_BYTES)
        """A segment ends with the first line that takes it this far, so gaps split few lines."""
        self._kept = list(existing)
        self._file: int | None = None
        self._last_is_full = False
        self._losing = False
        self._end = self._kept[-1].end if self._kept else 0
        self.length = self._end
        """Grows when readers have something new to learn, so only once while the disk is full."""

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self._kept)

    def write(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._append(data) :]
        except OSError:
            self._end += len(data)
            # An empty file takes no room, and its name tells how much has been lost.
            with contextlib.suppress(OSError):
                self._begin_segment()
                if not self._losing:
                    self.length, self._losing = self._end, True

    def close(self) -> None:
        if self._has_gap:
            with contextlib.suppress(OSError):
                self._begin_segment()
        if self._file is not None:
            os.close(self._file)
            self._file = None

    @property
    def _has_gap(self) -> bool:
        return self._end != (self._kept[-1].end if self._kept else 0)

    def _append(self, data: bytes) -> int:
        if not self._kept or self._has_gap or self._last_is_full or self._room <= 0:
            self._begin_segment()
        last, room = self._kept[-1], self._room
        if self._file is None:
            self._file = os.open(f"{self._directory}/{last.name}", _APPEND, 0o600)
        line_end = data.find(b"\n", max(self._enough - last.size - 1, 0), room) + 1
        written = os.write(self._file, data[: line_end or room])
        last.size += written
        self._last_is_full, self._losing = written == line_end, False
        self._end = self.length = last.end
        return written

    @property
    def _room(self) -> int:
        return self._most - self._kept[-1].size

    def _begin_segment(self) -> None:
        segment = Segment(f"{self._end}{AFTER_LOSS if self._has_gap else ''}")
        file = os.open(f"{self._directory}/{segment.name}", _APPEND, 0o600)
        if self._file is not None:
            os.close(self._file)
        self._file, self._last_is_full = file, False
        if self._kept and not self._kept[-1].size:
            self._drop(-1)
        self._make_room()
        self._kept.append(segment)

    def _make_room(self) -> None:
        in_start, start_bytes = 0, 0
        for segment in self._kept[: _MOST_FILES // 2]:
            if start_bytes >= START_SEGMENTS * self._enough:
                break
            in_start, start_bytes = in_start + 1, start_bytes + segment.size
        while len(self._kept) > in_start and (
            self.size + self._most > self._limit or len(self._kept) >= _MOST_FILES
        ):
            self._drop(in_start)

    def _drop(self, position: int) -> None:
        with contextlib.suppress(OSError):
            os.unlink(f"{self._directory}/{self._kept.pop(position).name}")
