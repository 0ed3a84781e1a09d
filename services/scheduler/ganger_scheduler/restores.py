"""What the scheduler's database needs when it comes back from a backup."""

from ganger_common.storage.store import Store
from ganger_scheduler.core.storage.tables import COUNTERS, counter


async def skip_grant_ids(store: Store, now: float) -> None:
    """Go past every id that was issued after the backup, in this life or another restore's.

    Ids go on from the clock in microseconds, which no scheduler can keep up with.
    """
    last = max(counter(await store.load(), "grant"), int(now * 10**6))
    await store.commit({COUNTERS: {"grant": ("grant", last)}})
