"""One browser's socket, and the client that calls the cluster in its name."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from aiohttp import web

from ganger.client import AsyncClient
from ganger.errors import GangerError, Reason

Json = dict[str, Any]

PACE_SECONDS = 0.25
"""Changes that come within this time of each other go to the browser together."""
RETRY_SECONDS = 1
CLOCK_SECONDS = 60
"""How often the head is asked for its time."""
_FINAL = (Reason.BAD_TOKEN, Reason.FORBIDDEN, Reason.INVALID_ARGUMENT)


class Viewer:
    """What a feed works with: a browser's socket, and a client with that viewer's token."""

    def __init__(self, socket: web.WebSocketResponse, client: AsyncClient) -> None:
        self.client = client
        self._socket = socket
        self._shown: Json = {}
        self._troubles: dict[str, str] = {}
        self._heads_lead = 0.0
        self._clock_due = -math.inf

    async def now(self) -> float:
        """By the head's clock, as it last said. The feeds report what keeps it from answering."""
        if time.monotonic() >= self._clock_due:
            with suppress(GangerError, TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS):
                    self._heads_lead = await self.client.head_time() - time.time()
                self._clock_due = time.monotonic() + CLOCK_SECONDS
        return time.time() + self._heads_lead

    async def send(self, **parts: Any) -> None:
        await self._socket.send_json(parts)

    async def show(self, **parts: Any) -> None:
        """Send those of the parts that are not what the browser already has."""
        news = {k: part for k, part in parts.items() if self._shown.get(k, ...) != part}
        self._shown |= news
        if news:
            await self.send(**news)

    async def keep(self, source: str, work: Callable[[], Awaitable[None]]) -> None:
        """Try the work until it ends well. Meanwhile the page is told what is wrong."""
        while True:
            try:
                await work()
                return await self.reached(source)
            except GangerError as error:
                if error.reason in _FINAL:
                    raise
                self._troubles[source] = error.message
                await self.show(troubles=dict(self._troubles))
            await asyncio.sleep(RETRY_SECONDS)

    async def reached(self, source: str) -> None:
        if self._troubles.pop(source, None) is not None:
            await self.show(troubles=dict(self._troubles))


class ThrottledEvent:
    """Wakes one loop when there is news, but never so often that the loop hogs the processor."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self._woken = time.monotonic()

    def set(self) -> None:
        self._event.set()

    async def wait(self, at_most: float | None = None) -> None:
        busy = time.monotonic() - self._woken
        await asyncio.sleep(min(max(PACE_SECONDS, 3 * busy), 2))
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self._event.wait()
        self._event.clear()
        self._woken = time.monotonic()


async def together(*works: Coroutine[Any, Any, None]) -> None:
    """Run them until all have ended or one fails, and raise that failure as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            for work in works:
                group.create_task(work)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


def text_field(request: Any, name: str) -> str:
    """One field of the JSON that a browser sent; empty if it is left out."""
    value = request.get(name, "") if isinstance(request, dict) else None
    if not isinstance(value, str):
        raise GangerError(Reason.INVALID_ARGUMENT, f"send a JSON object whose {name!r} is text")
    return value
