"""Which logs give way when all of them pass the agent's budget.

Logs are cut down to a start and an end. Only when the starts and ends alone take up most of the
budget are logs removed. At each step the user who has the most gives way.
"""

import contextlib
import heapq
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ganger_agent.keeper.segments import Segment, list_segments
from ganger_agent.keeper.wire import JOURNAL, Message
from ganger_agent.process.logs.journal import read_journal

OVERHEAD_BYTES = 8192
"""What a directory and a journal take, so that silent tasks cannot pile up without end."""
EDGE_BYTES = 128 * 2**10
"""How much of its start a log that is cut keeps, and of its end. A small budget allows less."""
EDGES_SHARE = 0.75
"""Of the budget. The rest is left for whole logs, or else each would be cut as its task ended."""
MARGIN = 0.02
"""How far under the budget to go, so that not every task's end needs another round."""


@dataclass(eq=False)
class Kept:
    task_id: str
    size: int
    running: bool
    user: str
    failed: bool

    @property
    def series(self) -> tuple[str, str]:
        """The ids of a replica's attempts differ only in their last part."""
        return self.user, self.task_id.rpartition("-")[0] or self.task_id


class Retention:
    """Works on the disk, so it is called in a thread."""

    def __init__(self, directory: Path, budget: int) -> None:
        self._directory = directory
        self._budget = budget
        self._edge = min(max(budget // 1024, 1024), EDGE_BYTES)
        self._facts: dict[str, tuple[str, bool]] = {}
        """Of tasks that have ended: the user, and whether it failed."""

    def enforce(self, ended: dict[str, int], running: dict[str, int]) -> dict[str, int | None]:
        """Takes sizes, the oldest first. Returns the new ones, with None for a log that is gone."""
        logs = [self._kept(*each, running=False) for each in ended.items()]
        first_failures = _first_failures(logs)
        everything = logs + [self._kept(*each, running=True) for each in running.items()]
        excess = sum(log.size + OVERHEAD_BYTES for log in everything) - self._budget * (1 - MARGIN)
        surplus = sum(map(self._edges, logs)) - self._budget * EDGES_SHARE
        sizes: dict[str, int | None] = {}
        if surplus > 0:
            surplus += self._budget * MARGIN
            for log in _in_turn(self._removal_order(logs, first_failures), self._edges):
                if min(excess, surplus) <= 0:
                    break
                self._remove(log.task_id)
                sizes[log.task_id] = None
                excess -= log.size + OVERHEAD_BYTES
                surplus -= self._edges(log)
        long = [log for log in everything if self._middle(log) and log.task_id not in sizes]
        long.sort(key=lambda log: (log.running, log in first_failures))
        for log in _in_turn(long, self._middle):
            if excess <= 0:
                break
            with contextlib.suppress(OSError):
                sizes[log.task_id] = size = self._cut(log)
                excess -= log.size - size
        return sizes

    def _kept(self, task_id: str, size: int, *, running: bool) -> Kept:
        if (facts := self._facts.get(task_id)) is None:
            journal: Message = {}
            with contextlib.suppress(OSError):
                journal = read_journal(f"{self._directory}/{task_id}")
            facts = journal.get("user", ""), _failed(journal.get("result", {}))
            if not running:
                self._facts[task_id] = facts
        return Kept(task_id, size, running, *facts)

    def _middle(self, log: Kept) -> int:
        return max(log.size - 2 * self._edge, 0)

    def _edges(self, log: Kept) -> int:
        return log.size - self._middle(log) + OVERHEAD_BYTES

    def _removal_order(self, logs: Sequence[Kept], first_failures: set[Kept]) -> list[Kept]:
        """The attempts between a replica's first and last, then the rest, then first failures."""
        firsts = {log.series: log for log in reversed(logs)}
        lasts = {log.series: log for log in logs}
        # Failures that were spared for ever would in the end leave no room for any other log.
        allowance: defaultdict[str, float] = defaultdict(float)
        for log in logs:
            half = allowance[log.user] + self._edges(log) / 2
            allowance[log.user] = min(half, self._budget * EDGES_SHARE / 2)
        spared = set()
        for log in reversed(logs):
            if log in first_failures and allowance[log.user] > 0:
                allowance[log.user] -= self._edges(log)
                spared.add(log)
        notable = {*firsts.values(), *lasts.values(), *first_failures}
        return sorted(logs, key=lambda log: (log in spared, log in notable))

    def _remove(self, task_id: str) -> None:
        del self._facts[task_id]
        with contextlib.suppress(OSError):
            # First, for that is how a reader tells a log's removal from its end.
            (self._directory / task_id / JOURNAL).unlink()
        shutil.rmtree(self._directory / task_id, ignore_errors=True)

    def _cut(self, log: Kept) -> int:
        """Returns the size that is left. A keeper's files are only shortened, never removed."""
        directory = self._directory / log.task_id
        segments = list_segments(str(directory))
        head_end = _boundary(directory, segments, self._edge, from_end=False)
        tail_start = _boundary(directory, segments, self._edge, from_end=True)
        for segment in segments if head_end < tail_start else ():
            path, in_head = directory / segment.name, max(head_end - segment.start, 0)
            if segment.start >= tail_start or in_head >= max(segment.size, 1):
                continue
            if log.running and (segment.end > tail_start or segment is segments[-1]):
                continue
            if segment.end > tail_start:
                spare = directory / "cutting"
                spare.touch(mode=0o600)
                spare.write_bytes(_read(directory, segment, tail_start, segment.end))
                spare.replace(directory / str(tail_start))
            if in_head or log.running:
                with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
                    file.truncate(in_head)
            else:
                path.unlink()
        return sum(segment.size for segment in list_segments(str(directory)))


def _failed(result: Message) -> bool:
    own_end = result.get("outcome") in ("EXITED", "INIT_FAILED", "START_FAILED")
    return own_end and not result.get("signalled") and result.get("exit_code") != 0


def _first_failures(logs: Sequence[Kept]) -> set[Kept]:
    return set({log.series: log for log in reversed(logs) if log.failed}.values())


def _in_turn(logs: Iterable[Kept], weight: Callable[[Kept], int]) -> Iterator[Kept]:
    """Each user's logs in their order, and always from the user whose rest weighs the most."""
    by_user: defaultdict[str, list[Kept]] = defaultdict(list)
    for log in logs:
        by_user[log.user].append(log)
    heap = [(-sum(map(weight, own)), user, 0) for user, own in by_user.items()]
    heapq.heapify(heap)
    while heap:
        negated, user, position = heapq.heappop(heap)
        yield (log := by_user[user][position])
        if position + 1 < len(by_user[user]):
            heapq.heappush(heap, (negated + weight(log), user, position + 1))


def _boundary(directory: Path, segments: Sequence[Segment], most: int, *, from_end: bool) -> int:
    """The offset that leaves at most so many bytes before it, or after it; between lines if any."""
    near = most // 2
    for segment in reversed(segments) if from_end else segments:
        if segment.size < most:
            most -= segment.size
            if most <= near:
                return segment.start if from_end else segment.end
        elif from_end:
            at = segment.end - most
            return at + _read(directory, segment, at, at + near).find(b"\n") + 1
        else:
            at = segment.start + most - near
            line_end = _read(directory, segment, at, segment.start + most).rfind(b"\n") + 1
            return at + line_end if line_end else segment.start + most
    return 0


def _read(directory: Path, segment: Segment, start: int, end: int) -> bytes:
    with (directory / segment.name).open("rb") as file:
        file.seek(start - segment.start)
        return file.read(end - start)
