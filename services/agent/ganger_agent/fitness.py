"""Finds out whether the agent can do its work, so that its nodes take none while it cannot."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NoReturn

import structlog

from ganger.units import format_duration
from ganger_agent.runtime import Driver
from ganger_agent.storing import RetryingStore

LOOK_SECONDS = 10.0
"""The pause between looks at an agent that is well."""
SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 5.0
"""Between the checks of one that is not."""
SLOW_SECONDS = 120.0

log = structlog.get_logger()


class Fitness:
    """Checks that the agent can store and start tasks, and reports the fault if it cannot."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.fault = ""
        self._changed = changed
        self._doubted = asyncio.Event()

    def doubt(self) -> None:
        """Something failed that may be the node's fault."""
        self._doubted.set()

    def judge(self, fault: str) -> None:
        if fault != self.fault:
            if not (fault and self.fault):
                event = "the node takes no work" if fault else "the node takes work again"
                log.warning(event, cause=fault or self.fault)
            self.fault = fault
            self._changed()

    async def check(self, store: RetryingStore, runtime: Driver, *, thorough: bool) -> None:
        self._doubted.clear()
        await store.retry()
        checking = asyncio.create_task(runtime.check(thorough=thorough))
        try:
            if not (await asyncio.wait([checking], timeout=SLOW_SECONDS))[0]:
                self.judge(f"the agent's disk has not answered for {format_duration(SLOW_SECONDS)}")
            fault = await checking
        except Exception as error:
            fault = f"the agent cannot check its node: {error}"
        finally:
            checking.cancel()
        self.judge(store.fault or fault)

    async def watch(self, store: RetryingStore, runtime: Driver) -> NoReturn:
        pause = SHORTEST_PAUSE_SECONDS
        while True:
            await asyncio.sleep(pause)
            if not self.fault:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._doubted.wait(), LOOK_SECONDS)
            await self.check(store, runtime, thorough=bool(self.fault) or self._doubted.is_set())
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if self.fault else SHORTEST_PAUSE_SECONDS
