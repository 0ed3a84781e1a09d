"""Hands the items of several concurrent readers to one consumer."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def drained(
    items: asyncio.Queue[T | Exception | None], filling: Coroutine[Any, Any, None]
) -> AsyncGenerator[T, None]:
    """Yield what `filling` puts in the queue, up to a None. An exception there is raised."""
    task = asyncio.create_task(filling)
    try:
        while (item := await items.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        task.cancel()
        await asyncio.wait([task])
