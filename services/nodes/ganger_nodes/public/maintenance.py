"""The database of a nodes service that is stopped."""

from pathlib import Path

from ganger_common.storage.store import open_store
from ganger_nodes.core.tables import SCHEMA

__all__ = ["SCHEMA", "after_restore"]


async def after_restore(database: Path) -> None:
    """Opening it checks it, and brings it up to date."""
    async with open_store(database, SCHEMA):
        pass
