"""The life of a service's or an agent's process: its start, and its end."""

import gc
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import structlog
import uvloop

from ganger_common.logs import logging_as
from ganger_common.stopping import StopRequest

log = structlog.get_logger()


def run_until_stopped(
    name: str, component: Callable[[StopRequest], AbstractAsyncContextManager[object]]
) -> None:
    gc.freeze()  # What has been imported is never garbage.
    # While a thread reads a large file, the loop waits this long after each system call.
    sys.setswitchinterval(0.0005)

    async def run() -> None:
        stop = StopRequest()
        async with component(stop):
            await stop.made.wait()
        log.info("stopped")

    with logging_as(name):
        uvloop.run(run())
