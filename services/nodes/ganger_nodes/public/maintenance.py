"""The database of a nodes service that is stopped, and the tokens in it."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ganger_common.access.revocation_mark import mark_of, raise_mark
from ganger_common.access.tokens import new_claims
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.config.databases import own_store, store_revocations
from ganger_common.core.interface import Outbox, Row
from ganger_common.core.revocations import KnownRevocations, Revocations
from ganger_common.identity import Identity
from ganger_common.storage.interface import Store
from ganger_common.storage.store import open_store
from ganger_nodes.core.tables import SCHEMA, TOKENS
from ganger_nodes.core.tokens import Issued, TokenList
from ganger_nodes.database import nodes_store, store_tokens

__all__ = ["SCHEMA", "TOKENS", "Issued", "add_tokens", "after_restore", "standing_tokens"]


async def after_restore(database: Path) -> None:
    """Opening it checks it, and brings it up to date."""
    async with open_store(database, SCHEMA):
        pass


async def standing_tokens(
    cluster: ClusterDir, lifetimes: Mapping[Identity, float], issuer: str
) -> list[str]:
    """For each holder, the good token that this issuer gave it before, or else a new one."""
    news = [Issued(new_claims(*each), issuer) for each in lifetimes.items()]
    async with nodes_store(cluster) as store:
        tokens = (await _token_list(store, out := Outbox())).standing(news, time.time())
        if writes := out.take().writes:
            await store.commit(writes)
    return [cluster.tokens.sign(each.claims) for each in tokens]


async def add_tokens(
    cluster: ClusterDir, tokens: Sequence[Row], revocations: Revocations, *, whole: bool
) -> list[Issued]:
    """Add what was found elsewhere, and return the listed tokens that are then good.

    `whole` vouches that no other revocation is missing, which lets the services start.
    """
    async with own_store(cluster, SCHEMA) as store:
        await store_tokens(store, tokens)
        stored = await store_revocations(store, revocations)
        if whole:
            raise_mark(cluster.directory, mark_of(stored))
        return (await _token_list(store, Outbox())).good(time.time())


async def _token_list(store: Store, out: Outbox) -> TokenList:
    stored = await store.load()
    return TokenList(stored, out, KnownRevocations(stored, out))
