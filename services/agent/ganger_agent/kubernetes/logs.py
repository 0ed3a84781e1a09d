"""Copies a pod's output to its task's log, which outlasts the pod.

The kubelet serves only the newest file of a log that it rotates, and nothing once a deleted pod has
ended. So each container is followed from its start.
"""

import asyncio
import contextlib
import json
import math
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp

from ganger_agent.keeper.segments import Segment, SegmentWriter, list_segments
from ganger_agent.kubernetes.api import Api, ApiError, Backoff, Json, parse_time
from ganger_common.rpc.streams import in_background

PAUSE_SECONDS = 1.0
IDLE_SECONDS, STALL_SECONDS = 300.0, 30.0
"""How long a stream may be silent before it is opened anew: while its container runs, and after."""
LATE_SECONDS = 30.0
"""A log that is first read, and first written to, this long after its start may have lost that."""
_ROTATED = "the kubelet may have rotated it away while the agent could not read"
_MARKS = "marks"
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\S+")


class TimestampFilter:
    """Takes the times off one stream's lines, and drops what an earlier stream had."""

    def __init__(self, last: str, unfinished: int = 0) -> None:
        self.last = last
        self.unfinished = unfinished
        """How much there has been of the line of that time, if its end has not come."""
        self.first = ""
        self.complaint = ""
        """The kubelet's own words, which it puts in a line with no time."""
        self._repeating = bool(last)
        self._head = b""
        self._skip: int | None = None
        """How much more of this line to drop. None between lines."""
        self._is_last = False

    def feed(self, data: bytes) -> bytes:
        kept, lines, self._head = [], _LINE.findall(self._head + data), b""
        for line in lines:
            text = line
            if self._skip is None:
                stamp, space, text = line.partition(b" ")
                if not space and not line.endswith(b"\n"):
                    self._head = line
                    break
                self._skip = self._begin_line(stamp, line)
            new = text[self._skip :] if self._skip < len(text) else b""
            self._skip = None if line.endswith(b"\n") else max(self._skip - len(text), 0)
            kept.append(new)
            if new and self._is_last:
                self.unfinished = 0 if self._skip is None else self.unfinished + len(new)
        return b"".join(kept)

    def _begin_line(self, stamp: bytes, line: bytes) -> int:
        if not _STAMP.fullmatch(stamp):
            self.complaint = line.decode(errors="replace").strip()
            return sys.maxsize
        moment = stamp.decode()
        self.first, self._is_last = self.first or moment, moment >= self.last
        if self._repeating and moment <= self.last:
            return self.unfinished if self._is_last and self.unfinished else sys.maxsize
        self.last, self.unfinished, self._repeating = max(self.last, moment), 0, False
        return 0


class _Source:
    """One container's part in a copy."""

    def __init__(self, name: str, start_time: float) -> None:
        self.name = name
        self.start_time = start_time
        self.ended = False
        self.current = False
        """The log has all that it wrote, or is being sent that."""
        self.unbroken = False
        """Nothing has gone wrong since it was last read to the end."""
        self.error: ApiError | None = None
        self.tried = asyncio.Event()
        self.silence: asyncio.Timeout | None = None
        self.copy: asyncio.Task[None] | None = None

    def expect_output(self, *, following: bool) -> None:
        if self.silence is not None and not self.silence.expired():
            seconds = IDLE_SECONDS if following and not self.ended else STALL_SECONDS
            self.silence.reschedule(asyncio.get_running_loop().time() + seconds)


class LogCopy:
    """Follows the containers of one pod, and writes their output to its task's log."""

    def __init__(
        self, api: Api, pod_path: str, directory: str, limit: int, changed: Callable[[], None]
    ) -> None:
        self._api = api
        self._path = f"{pod_path}/log"
        self._changed = changed
        self._marks_file = Path(directory, _MARKS)
        self._marks: dict[str, Any] = {}
        """The time of each container's last line, and how much there is of an unfinished one."""
        existing: list[Segment] = []
        with contextlib.suppress(OSError, ValueError):
            existing = list_segments(directory)
            self._marks = json.loads(self._marks_file.read_bytes())
        self._writer = SegmentWriter(directory, limit, existing)
        self._sources: dict[str, _Source] = {}
        self._finishing = asyncio.Event()

    @property
    def current(self) -> bool:
        return all(source.current for source in self._sources.values())

    @property
    def finished(self) -> bool:
        return all(source.copy is None or source.copy.done() for source in self._sources.values())

    @property
    def error(self) -> ApiError | None:
        """What keeps it from reading, which it goes on trying."""
        return next((source.error for source in self._sources.values() if source.error), None)

    def cover(self, containers: list[Json]) -> None:
        """Copy from each of these that has started. They catch up in order."""
        for container in containers:
            name, state = container["name"], container["state"]
            started = (state.get("running") or state.get("terminated") or {}).get("startedAt")
            if name not in self._sources and ("running" in state or started):
                before = next(reversed(self._sources.values()), None)
                source = self._sources[name] = _Source(
                    name, parse_time(started) if started else math.inf
                )
                source.copy = in_background(self._copy(source, before))
                source.copy.add_done_callback(lambda _: self._changed())
            if name in self._sources:
                self._set_ended(self._sources[name], "terminated" in state)

    async def catch_up(self, patience: float) -> None:
        """Wait until the log has what was written so far, or that cannot be read for now."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for source in list(self._sources.values()):
                    await source.tried.wait()

    def finish(self) -> None:
        """Take what is left, now that the pod's containers have ended."""
        self._finishing.set()
        for source in self._sources.values():
            self._set_ended(source, True)

    def give_up(self, why: str) -> None:
        if not self.finished:
            self._remark(why)
        self.close()

    def close(self) -> None:
        for source in self._sources.values():
            source.tried.set()
            if source.copy is not None:
                source.copy.cancel()
        self._writer.close()

    def _set_ended(self, source: _Source, ended: bool) -> None:
        if ended != source.ended and (ended or not self._finishing.is_set()):
            source.ended, source.current = ended, False
            source.expect_output(following=True)

    async def _copy(self, source: _Source, before: _Source | None) -> None:
        if before is not None:
            await before.tried.wait()
        follow, backoff = False, Backoff()
        while True:
            last, ended = self._finishing.is_set(), source.ended
            try:
                refusal = await self._read(source, follow=follow and not ended)
            except ApiError as error:
                source.error, source.current, follow = error, False, False
                source.unbroken &= ended
                source.tried.set()
                self._changed()
                await asyncio.sleep(backoff.next(error))
                continue
            if last and refusal and not source.unbroken:
                self._remark(refusal)
            source.error, backoff = None, Backoff()
            source.unbroken |= not refusal
            if not (ended or follow or refusal):
                follow = True
                continue
            source.current = ended == source.ended
            source.tried.set()
            self._changed()
            if last:
                return
            # A sidecar may start again, and a stream may end while its container runs.
            while not self._finishing.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._finishing.wait(), PAUSE_SECONDS)
                if not (ended and source.ended):
                    break

    async def _read(self, source: _Source, *, follow: bool) -> str:
        """Returns why the kubelet has no log to give, if so. Raises ApiError if it may yet."""
        name = source.name
        lines = TimestampFilter(self._marks.get(name, ""), self._marks.get(f"{name} unfinished", 0))
        query = [("container", name), ("timestamps", "true")]
        query += [("sinceTime", lines.last)] if lines.last else []
        query += [("follow", "true")] if follow else []
        try:
            async with asyncio.timeout(STALL_SECONDS) as source.silence:
                async with self._api.stream(self._path, query) as body:
                    if follow:
                        source.current, source.error = not source.ended, None
                        source.tried.set()
                        self._changed()
                    await self._take(source, body, lines, following=follow)
        except TimeoutError:
            if not (follow and source.current):
                raise ApiError(504, "the kubelet does not answer") from None
        except ApiError as error:
            if error.status not in (400, 404):
                raise
            return str(error)
        finally:
            source.silence = None
        return lines.complaint

    async def _take(
        self,
        source: _Source,
        body: aiohttp.StreamReader,
        lines: TimestampFilter,
        *,
        following: bool,
    ) -> None:
        mark, checked, open_time = lines.last, source.unbroken, time.time()
        source.expect_output(following=following)
        async for data in body.iter_any():
            source.expect_output(following=following)
            text = lines.feed(data)
            if lines.first and not checked:
                checked = True
                late = min(open_time, parse_time(lines.first)) > source.start_time + LATE_SECONDS
                if lines.first > mark if mark else late:
                    self._remark(_ROTATED)
            if text:
                self._marks[source.name] = lines.last
                self._marks[f"{source.name} unfinished"] = lines.unfinished
                self._write(text)

    def _remark(self, why: str) -> None:
        self.say(f"some output may be missing here: {why}")

    def say(self, line: str) -> None:
        within_line = any(self._marks.get(f"{name} unfinished") for name in self._sources)
        text = f"ganger: {line}\n"
        self._write(f"\n{text}".encode() if within_line else text.encode())

    def _write(self, text: bytes) -> None:
        before, marks = self._writer.length, json.dumps(self._marks).encode()
        self._writer.write(text)
        # Written over and not emptied first, so that a full disk leaves the marks alone.
        with contextlib.suppress(OSError):
            file = os.open(self._marks_file, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(file, marks.ljust(os.fstat(file).st_size))
            finally:
                os.close(file)
        if self._writer.length > before:
            self._changed()
