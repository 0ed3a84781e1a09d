"""Opens the nodes service's database, and moves into it the tokens from before an upgrade."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from ganger.system.files import writing
from ganger_common.access.revocation_mark import mark_of, raise_mark
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.config.databases import (
    OLD_TOKEN_FILES,
    old_token_rows,
    service_store,
    store_revocations,
)
from ganger_common.core.interface import Row
from ganger_common.storage.interface import Store
from ganger_nodes.core.tables import SCHEMA, TOKENS


@asynccontextmanager
async def nodes_store(cluster: ClusterDir) -> AsyncIterator[Store]:
    """The old files go last, and to add their rows again does no harm, so a crash loses nothing."""
    home = cluster.directory
    async with service_store(cluster, SCHEMA) as store:
        await store_tokens(store, old_token_rows(home, TOKENS) or ())
        raise_mark(home, mark_of(await store_revocations(store, {})))
        with writing(home):
            for name in OLD_TOKEN_FILES:
                (home / name).unlink(missing_ok=True)
        yield store


async def store_tokens(store: Store, rows: Iterable[Row]) -> None:
    if by_id := {row[0]: row for row in rows}:
        await store.commit({TOKENS: by_id})
