"""Results that wait for the caller to take them."""

import threading
from collections import deque

MAX_WAITING_BYTES = 256 * 2**20
"""Past this the job waits for the caller, instead of filling its memory."""
_OVERHEAD_BYTES = 512


class Outbox:
    """A bounded queue of results, from the driver's thread to the caller's."""

    def __init__(self) -> None:
        self.complete = False
        """The final result has come, so nothing that goes wrong now matters."""
        self.count = 0
        """Of the results that have come, taken or not."""
        self._results: deque[list[memoryview]] = deque()
        self._bytes = 0
        self._changed = threading.Condition()
        self._ended = self._abandoned = False
        self._failure: BaseException | None = None

    def put(self, result: list[memoryview], *, last: bool = False, wait: bool = True) -> bool:
        """Add a result. Return False if it came too late."""
        with self._changed:
            if self._ended:
                return False
            self.complete |= last
            self.count += 1
            self._results.append(result)
            self._bytes += _size(result)
            self._changed.notify_all()
            if wait and not last:
                self._changed.wait_for(lambda: self._ended or self._bytes < MAX_WAITING_BYTES)
            return True

    def end(self, failure: BaseException | None) -> None:
        with self._changed:
            if not (self._ended or self.complete):
                self._failure = failure
            self._ended = True
            self._changed.notify_all()

    def abandon(self) -> None:
        """The caller takes no more. What it has not taken stays in `contents`."""
        with self._changed:
            self._abandoned = True
            self.end(None)

    def is_empty(self) -> bool:
        return not self._results

    def contents(self) -> tuple[list[list[memoryview]], int, bool]:
        """The results that wait, `count` and `complete`, at one instant."""
        with self._changed:
            return list(self._results), self.count, self.complete

    def take(self) -> list[memoryview] | None:
        """The next result. After the last, None or the job's failure."""
        with self._changed:
            self._changed.wait_for(lambda: self._results or self._ended)
            if self._abandoned:
                return None
            if self._results:
                self._bytes -= _size(self._results[0])
                self._changed.notify_all()
                return self._results.popleft()
            if self._failure is not None:
                raise self._failure
            return None


def _size(result: list[memoryview]) -> int:
    return _OVERHEAD_BYTES + sum(map(len, result))
