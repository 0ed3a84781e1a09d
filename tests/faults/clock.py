"""Virtual time, the one source of chance, and the trace."""

import heapq
import itertools
import random

from google.protobuf import text_format
from google.protobuf.message import Message

START = 1000.0


class Violation(AssertionError):
    """Ganger broke a promise."""


def require(condition, promise, *details):
    if not condition:
        raise Violation(" ".join([f"{promise}:" if details else promise, *map(show, details)]))


def show(value):
    if isinstance(value, Message):
        return f"{{{text_format.MessageToString(value, as_one_line=True)}}}"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


class Clock:
    def __init__(self, seed, trace=None):
        self.now = START
        self.random = random.Random(seed)
        self.trace = trace
        """Takes each line of the trace, if one is wanted."""
        self._queue = []
        self._order = itertools.count()

    def at(self, time, action, *arguments):
        heapq.heappush(self._queue, (time, next(self._order), action, arguments))

    def after(self, seconds, action, *arguments):
        self.at(self.now + seconds, action, *arguments)

    def run(self, until):
        queue = self._queue
        while queue and queue[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(queue)
            action(*arguments)
        self.now = until

    def chance(self, probability):
        return self.random.random() < probability

    def span(self, shortest, longest):
        """A length of time. Every order of magnitude is as likely as the next."""
        return shortest * (longest / shortest) ** self.random.random()

    def log(self, who, *words):
        if self.trace is not None:
            self.trace(f"{self.now:9.3f} {who:<9} {' '.join(map(show, words))}")
