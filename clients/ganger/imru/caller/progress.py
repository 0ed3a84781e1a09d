"""How far a run has come: its last checkpoint and its results, in memory and on disk."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ganger.errors import invalid
from ganger.imru.caller.checkpoint_files import Checkpoint, CheckpointFile, Saved
from ganger.imru.caller.result_queue import Outbox
from ganger.imru.pickling import Buffer, copied

LEAST_PAUSE_SECONDS = 0.2
WRITING_SHARE = 0.1
"""Of the time, the most that is spent on writing the file."""

_log = logging.getLogger("ganger.imru")


class Progress:
    """A thread writes the latest to the file, so that no round waits for the disk."""

    def __init__(self, path: Path | None, mappers: int) -> None:
        self.outbox = Outbox()
        self.path = path
        self._mappers = mappers
        self._checkpoint: Checkpoint | None = None
        self._made = 0
        """The results of the rounds that the update task has behind it."""
        self._changed, self._closed = threading.Event(), threading.Event()
        self._closing = threading.Lock()
        self._file_has_results = self._has_warned = False
        self._file = None if path is None else CheckpointFile(path)
        self._writer = threading.Thread(target=self._keep_writing, name="imru-file", daemon=True)
        if self._file is not None:
            try:
                self._resume(self._file.read())
            except BaseException:
                self._file.release()
                raise
            self._writer.start()

    def part_of(self, rank: int) -> Sequence[Buffer] | None:
        return self._checkpoint.by_rank.get(rank) if self._checkpoint else None

    def rewind(self) -> None:
        """The tasks go back to the checkpoint."""
        self._made = self._checkpoint.results if self._checkpoint else 0

    def record(
        self,
        rounds: int,
        result: list[memoryview] | None,
        by_rank: Mapping[int, Sequence[Buffer]] | None,
        *,
        done: bool,
        wait: bool = True,
    ) -> None:
        """Take a round's result, unless the round is being done again, and its checkpoint."""
        if result is not None:
            self._made += 1
            is_new = done or self._made > self.outbox.count
            if is_new and not self.outbox.put(result, last=done, wait=wait):
                return
        if by_rank is not None:
            self._checkpoint = Checkpoint(rounds, self._made, by_rank)
        self._changed.set()

    def take(self) -> list[memoryview] | None:
        result = self.outbox.take()
        if self._file_has_results:
            self._changed.set()
        return result

    def close(self, *, keep_file: bool = False) -> None:
        """The file goes if the caller has had the final result, and else is brought up to date."""
        self.outbox.abandon()
        with self._closing:
            if self._file is None or self._closed.is_set():
                return
            self._closed.set()
            self._changed.set()
            self._writer.join()
            if self.outbox.complete and self.outbox.is_empty() and not keep_file:
                with suppress(OSError):
                    self._file.path.unlink()
            elif self._write():
                _log.warning("to go on later, use JobSettings(checkpoint=%r)", str(self.path))
            self._file.release()
            self._checkpoint = None

    def _resume(self, saved: Saved | None) -> None:
        if saved is None:
            return
        if saved.mappers != self._mappers:
            counts = f"{saved.mappers} mappers, and this one has {self._mappers}"
            raise invalid(f"{self.path} is the checkpoint of a job with {counts}")
        self._checkpoint, self._file_has_results = saved.checkpoint, bool(saved.untaken)
        self.outbox.count = saved.results - len(saved.untaken)
        for result in saved.untaken:
            self.outbox.put(copied(result), wait=False)
        self.outbox.complete = saved.complete
        if saved.checkpoint is not None:
            _log.warning("going on after round %d, from %s", saved.checkpoint.rounds, self.path)

    def _keep_writing(self) -> None:
        while self._changed.wait():
            self._changed.clear()
            if self._closed.is_set():
                return
            began = time.monotonic()
            self._write()
            self._closed.wait(max((time.monotonic() - began) / WRITING_SHARE, LEAST_PAUSE_SECONDS))

    def _write(self) -> bool:
        assert self._file is not None
        # In this order, the checkpoint is never ahead of the results.
        checkpoint = self._checkpoint
        self._file_has_results = True
        untaken, count, complete = self.outbox.contents()
        self._file_has_results = bool(untaken)
        if not (untaken if complete else checkpoint and checkpoint.rounds):
            return False
        try:
            self._file.write(
                Saved(self._mappers, None if complete else checkpoint, untaken, count, complete)
            )
        except OSError as error:
            if not self._has_warned:
                _log.warning("cannot write %s, and will try again: %s", self.path, error.strerror)
            self._has_warned = True
            return False
        return True
