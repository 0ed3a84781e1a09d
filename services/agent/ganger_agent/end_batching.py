"""Tasks end one by one, and news of each would cost a commit in the agent and in every service."""

import asyncio
import math

from ganger_agent.runtime import Ended, Event, Listener

LULL_SECONDS = 0.25
"""An end that comes this long after the last goes on at once."""
PAUSE_SECONDS = 0.01
"""Any other waits until none has come for this long, or the bunch is full or old."""
BUNCH = 32
LONGEST_SECONDS = 0.1


class EndBatcher:
    """A listener that passes a lone end on at once, and those that come close together as one."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._held: list[Ended] = []
        self._first_time = self._last_time = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Ended):
            self._listener(event)
            return
        loop = asyncio.get_running_loop()
        lull, self._last_time = loop.time() - self._last_time, loop.time()
        self._held.append(event)
        if lull >= LULL_SECONDS or len(self._held) >= BUNCH:
            self._pass_on()
        elif self._timer is None:
            self._first_time = self._last_time
            self._timer = loop.call_later(PAUSE_SECONDS, self._look_again)

    def _look_again(self) -> None:
        loop = asyncio.get_running_loop()
        due = min(self._last_time + PAUSE_SECONDS, self._first_time + LONGEST_SECONDS)
        if due - loop.time() > 0.001:
            self._timer = loop.call_at(due, self._look_again)
        else:
            self._pass_on()

    def _pass_on(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        ends, self._held, self._timer = self._held, [], None
        for ended in ends:
            self._listener(ended)
