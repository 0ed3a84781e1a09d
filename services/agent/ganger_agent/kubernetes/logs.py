"""Copies a pod's output to its task's log, which outlasts the pod.

A copy starts when somebody first reads the log, or when the pod is about to go. So a pod that
nobody looks at costs the API server no stream.
"""

import asyncio
import contextlib
import json
import re
from collections.abc import Callable
from pathlib import Path

from ganger_agent.keeper.segments import SegmentWriter, list_segments
from ganger_agent.kubernetes.api import Api, ApiError, Json

PAUSE_SECONDS = 1.0
_MARKS = "marks"
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\S+")


class Unstamper:
    """Takes the times off one stream's lines, and drops the lines that an earlier stream had."""

    def __init__(self, last: str) -> None:
        self.last = last
        self._repeating = bool(last)
        self._head = b""
        self._keeping: bool | None = None
        """None between lines."""

    def feed(self, data: bytes) -> bytes:
        kept, lines, self._head = [], _LINE.findall(self._head + data), b""
        for line in lines:
            text = line
            if self._keeping is None:
                stamp, space, text = line.partition(b" ")
                if not space and not line.endswith(b"\n"):
                    self._head = line
                    break
                self._keeping = self._is_new(stamp)
            if self._keeping:
                kept.append(text)
            if line.endswith(b"\n"):
                self._keeping = None
        return b"".join(kept)

    def _is_new(self, stamp: bytes) -> bool:
        # A line with no time is the kubelet's own complaint.
        if not _STAMP.fullmatch(stamp) or (self._repeating and stamp.decode() <= self.last):
            return False
        self.last, self._repeating = max(self.last, stamp.decode()), False
        return True


class LogCopy:
    def __init__(
        self, api: Api, pod_path: str, directory: Path, limit: int, grew: Callable[[], None]
    ) -> None:
        self._api = api
        self._path = f"{pod_path}/log"
        self._grew = grew
        self._segments = SegmentWriter(str(directory), limit, list_segments(str(directory)))
        self._marks_file = directory / _MARKS
        self._marks: dict[str, str] = {}
        """The time of each container's last line."""
        with contextlib.suppress(OSError, ValueError):
            self._marks = json.loads(self._marks_file.read_bytes())
        self._copies: dict[str, asyncio.Task[None]] = {}
        self._ended: set[str] = set()
        self._caught_up = asyncio.Event()
        self._caught_up.set()
        self._finishing = asyncio.Event()

    def cover(self, containers: list[Json]) -> None:
        """Copy from each of these that has started. They catch up in order."""
        for container in containers:
            name, state = container["name"], container["state"]
            if name not in self._copies and ("running" in state or "terminated" in state):
                turn, self._caught_up = self._caught_up, asyncio.Event()
                self._copies[name] = asyncio.create_task(self._copy(name, turn, self._caught_up))
            (self._ended.add if "terminated" in state else self._ended.discard)(name)

    async def catch_up(self, patience: float) -> None:
        """Wait until the log has what was written so far, and what follows will not be missed."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._caught_up.wait(), patience)

    async def finish(self, patience: float) -> None:
        """Take what is left, now that the pod's containers have ended."""
        self._finishing.set()
        try:
            if self._copies:
                await asyncio.wait(self._copies.values(), timeout=patience)
        finally:
            self.cancel()

    def cancel(self) -> None:
        for copy in self._copies.values():
            copy.cancel()
        self._segments.close()

    async def _copy(self, container: str, turn: asyncio.Event, caught_up: asyncio.Event) -> None:
        await turn.wait()
        follow = False
        while True:
            last = self._finishing.is_set()
            ended = last or container in self._ended
            try:
                await self._read(container, caught_up if follow and not ended else None)
                if ended or follow:
                    caught_up.set()
                if not (ended or follow):
                    follow = True
                    continue
            except ApiError as error:
                caught_up.set()
                ended = False
                if last and error.status not in (400, 404):
                    self._write(f"ganger: some output may be missing: {error}\n".encode())
            if last:
                return
            # A sidecar may start again, and a stream may break while its container runs.
            while not self._finishing.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._finishing.wait(), PAUSE_SECONDS)
                if not (ended and container in self._ended):
                    break

    async def _read(self, container: str, following: asyncio.Event | None) -> None:
        lines = Unstamper(self._marks.get(container, ""))
        query = [("container", container), ("timestamps", "true")]
        query += [("sinceTime", lines.last)] * bool(lines.last)
        query += [("follow", "true")] * (following is not None)
        async with self._api.stream(self._path, query) as body:
            if following is not None:
                following.set()
            async for data in body.iter_any():
                if text := lines.feed(data):
                    self._marks[container] = lines.last
                    self._write(text)

    def _write(self, text: bytes) -> None:
        with contextlib.suppress(OSError):  # A full disk loses output, never the task.
            self._segments.write(text)
            self._marks_file.write_text(json.dumps(self._marks))
        self._grew()
