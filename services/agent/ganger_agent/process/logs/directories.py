"""The tasks' log directories: making, reading, and keeping them within a budget."""

import asyncio
import contextlib
import errno
import os
import re
from collections import OrderedDict
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NoReturn

from ganger.errors import GangerError, Reason
from ganger.units import format_bytes
from ganger.v1.task_pb2 import LogChunk
from ganger_agent.host.disk import check_directories
from ganger_agent.keeper.segments import AFTER_LOSS, Segment, list_segments
from ganger_agent.keeper.wire import JOURNAL, Message, encode
from ganger_agent.process.logs.journal import read_journal
from ganger_agent.process.logs.retention import OVERHEAD_BYTES, Retention
from ganger_agent.process.logs.view import recorded_view

TASK_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
CHUNK_BYTES = 128 * 2**10
WEIGH_SECONDS = 10.0
"""How often the logs of running tasks are weighed."""
RETRY_SECONDS = 1.0
"""The pause while running tasks' logs cannot be cut enough."""
_DISK_FULL = "its node's disk was full, or failed"
_TOO_LONG = "its node keeps only the start and the end of a long or old log"


class Logs:
    """The log directories of all the tasks on this agent."""

    def __init__(self, directory: Path, budget: int) -> None:
        directory.mkdir(mode=0o700, exist_ok=True)
        self._directory = directory
        self._prefix = f"{directory}/"
        self._budget = budget
        self._held: dict[str, int] = {}
        """The sizes of those whose task's end is not stored yet."""
        self._ended: OrderedDict[str, int] = OrderedDict()
        self._listing = False
        """Only once the budget has been passed are the others listed, and not just counted."""
        self._total = 0
        self._over = asyncio.Event()

    def path(self, task_id: str) -> str:
        assert TASK_ID.fullmatch(task_id)
        return self._prefix + task_id

    async def check(self) -> str:
        """Why no log can be written, if none can."""
        return await check_directories({self._directory: 0o700})

    def journal(self, task_id: str, *, until: str = "") -> Message:
        """Raises OSError if it is there and cannot be read."""
        return read_journal(self.path(task_id), until) if TASK_ID.fullmatch(task_id) else {}

    def has(self, task_id: str) -> bool:
        return os.access(self.path(task_id), os.F_OK)

    def create(self, task_id: str, *, exist_ok: bool) -> None:
        try:
            os.mkdir(self.path(task_id), 0o700)  # noqa: PTH102
        except (FileExistsError, FileNotFoundError):
            with contextlib.suppress(FileExistsError):
                self._directory.mkdir(mode=0o700)
            os.makedirs(self.path(task_id), 0o700, exist_ok=exist_ok)  # noqa: PTH103

    def record(self, task_id: str, facts: Message) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        journal = os.open(f"{self.path(task_id)}/{JOURNAL}", flags, 0o600)
        try:
            if os.write(journal, line := encode(facts)) < len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        finally:
            os.close(journal)

    def check_owner(self, task_id: str, user: str | None) -> None:
        """Raises GangerError if the task has no log, or is another's."""
        journal = self.journal(task_id, until="user")
        if "user" not in journal:
            raise self._missing(task_id)
        if user is not None and user != journal["user"]:
            raise GangerError(Reason.FORBIDDEN, f"task {task_id} belongs to another user")

    def view(self, task_id: str) -> Message:
        """The task's view of the host's files, with its "user". Raises GangerError."""
        journal = self.journal(task_id)
        if "view" not in journal:
            message = (
                "its node does not know where the job's files are: it has dropped the job's log to "
                "make room, or an older agent ran the job. Start a job that sleeps in the same "
                "folder, and copy from that"
            )
            raise GangerError(Reason.NOT_FOUND, message)
        return recorded_view(journal)

    def read(self, task_id: str, offset: int) -> LogChunk | None:
        """The next piece at or after an offset; None at the end. Raises GangerError if removed."""
        directory = self.path(task_id)
        while os.access(f"{directory}/{JOURNAL}", os.F_OK):
            # A segment may be dropped or cut at any moment.
            with contextlib.suppress(FileNotFoundError):
                segments = list_segments(directory)
                ahead = (s for s in segments if s.end > offset and (s.size or s is segments[-1]))
                if (segment := next(ahead, None)) is None:
                    return None
                chunk = _piece(directory, segment, offset)
                chunk.log_size = max(segments[-1].end, chunk.offset + len(chunk.data))
                if chunk.data or not segment.size:
                    return chunk
        raise self._missing(task_id)

    def hold(self, task_id: str, size: int = 0) -> None:
        """Keep a log whatever the budget says, and count it as this large."""
        self._total -= self._held.pop(task_id, 0) + self._ended.pop(task_id, 0)
        self._held[task_id] = size + OVERHEAD_BYTES
        self._total += size + OVERHEAD_BYTES

    def release(self, task_id: str) -> None:
        if (size := self._held.pop(task_id, None)) is not None and self._listing:
            self._ended[task_id] = size
        if self._total > self._budget:
            self._over.set()

    async def keep_within_budget(self) -> NoReturn:
        earlier = await asyncio.to_thread(self._weigh_all, set(self._held))
        self._total += 0 if self._listing else earlier
        retention = Retention(self._directory, self._budget)
        while True:
            self._over.clear()
            if self._total > self._budget and not self._listing:
                await self._list()
            if self._total > self._budget:
                ended, held = _less_overhead(self._ended), _less_overhead(self._held)
                self._recount(await asyncio.to_thread(retention.enforce, ended, held))
            if self._total > self._budget:
                await asyncio.sleep(RETRY_SECONDS)
            try:
                await asyncio.wait_for(self._over.wait(), WEIGH_SECONDS)
            except TimeoutError:
                await self._weigh_held()

    def weigh(self, task_id: str) -> int:
        """The size of a task's log."""
        try:
            return sum(segment.size for segment in list_segments(self.path(task_id)))
        except OSError:
            return 0

    async def _weigh_held(self) -> None:
        before = self._held.copy()
        sizes = await asyncio.to_thread(lambda: {id_: self.weigh(id_) for id_ in before})
        for task_id, size in sizes.items():
            if self._held.get(task_id) == before[task_id]:  # Else the task's end gave a newer size.
                self.hold(task_id, size)

    def _task_ids(self) -> Iterator[str]:
        with contextlib.suppress(OSError), os.scandir(self._directory) as entries:
            yield from filter(TASK_ID.fullmatch, (each.name for each in entries))

    def _weigh_all(self, but: Container[str]) -> int:
        return sum(self.weigh(id_) + OVERHEAD_BYTES for id_ in self._task_ids() if id_ not in but)

    async def _list(self) -> None:
        self._listing = True
        for _, task_id, size in await asyncio.to_thread(self._survey):
            if task_id not in self._held and task_id not in self._ended:
                self._ended[task_id] = size + OVERHEAD_BYTES
                self._ended.move_to_end(task_id, last=False)
        self._total = sum(self._held.values()) + sum(self._ended.values())

    def _survey(self) -> list[tuple[float, str, int]]:
        """When each task ended, the last first, and its log's size. Cutting spares a journal."""
        found = []
        for task_id in self._task_ids():
            end_time = 0.0
            with contextlib.suppress(OSError):
                end_time = (self._directory / task_id / JOURNAL).stat().st_mtime
            found.append((end_time, task_id, self.weigh(task_id)))
        # A file's time is coarse, and attempts are numbered.
        return sorted(found, key=lambda each: (each[0], len(each[1]), each[1]), reverse=True)

    def _recount(self, sizes: dict[str, int | None]) -> None:
        for task_id, size in sizes.items():
            counts = self._held if task_id in self._held else self._ended
            self._total -= counts[task_id]
            if size is None and counts is self._ended:
                del counts[task_id]
            else:
                counts[task_id] = (size or 0) + OVERHEAD_BYTES
                self._total += counts[task_id]

    def _missing(self, task_id: str) -> GangerError:
        message = (
            f"its node has removed the log of task {task_id[:200]!r}, or never had it: old logs "
            f"go once their starts and ends alone near the limit of {format_bytes(self._budget)}"
        )
        return GangerError(Reason.NOT_FOUND, message)


def _piece(directory: str, segment: Segment, offset: int) -> LogChunk:
    start = max(offset, segment.start)
    with Path(directory, segment.name).open("rb") as file:
        data = os.pread(file.fileno(), CHUNK_BYTES, start - segment.start)
    cause = _DISK_FULL if segment.name.endswith(AFTER_LOSS) else _TOO_LONG
    return LogChunk(offset=start, data=data, gap_cause=cause if start > offset else "")


def _less_overhead(counts: dict[str, int]) -> dict[str, int]:
    return {task_id: count - OVERHEAD_BYTES for task_id, count in counts.items()}
