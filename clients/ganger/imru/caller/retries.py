"""What faults cost a job."""

import logging

from ganger.imru.errors import JobFailed

_log = logging.getLogger("ganger.imru")


class Retries:
    """An attempt that breaks costs one retry, however many tasks it loses; an eviction, none."""

    def __init__(self, limit: int) -> None:
        self.spent = 0
        self._limit = limit
        self._lost: set[int] = set()
        self._explained = True
        self._evicted = False

    def task_lost(self, rank: int, cause: str) -> None:
        # A replacement that is lost as well, before the job could resume, is a new fault.
        if not self._lost or rank in self._lost:
            self._lost.clear()
            self._spend(cause)
        self._lost.add(rank)
        self._explained = True

    def task_evicted(self, cause: str) -> None:
        if not self._evicted:
            _log.warning("%s; the job will resume, and spends no retry", cause)
        self._evicted = self._explained = True

    def attempt_begins(self, last_complaint: str = "") -> None:
        """If no task's end accounts for the last attempt's, then the network does."""
        if not self._explained:
            self._spend(last_complaint)
        self._lost.clear()
        self._evicted = self._explained = False

    def _spend(self, cause: str) -> None:
        if self.spent == self._limit:
            raise JobFailed(f"{cause}, and the job has spent all its retries ({self._limit})")
        self.spent += 1
        _log.warning("%s; retry %d of %d", cause, self.spent, self._limit)
