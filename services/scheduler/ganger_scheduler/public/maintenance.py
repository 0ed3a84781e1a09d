"""The database of a scheduler that is stopped."""

from pathlib import Path

from ganger_common.storage.store import open_store
from ganger_scheduler.core.storage.tables import COUNTERS, SCHEMA, counter

__all__ = ["SCHEMA", "after_restore"]


async def after_restore(database: Path, now: float) -> None:
    """Go past every grant id that was issued after the backup, here or in another restore.

    Ids go on from the clock in microseconds, which no scheduler can keep up with.
    """
    async with open_store(database, SCHEMA) as store:
        last = max(counter(await store.load(), "grant"), int(now * 10**6))
        await store.commit({COUNTERS: {"grant": ("grant", last)}})
