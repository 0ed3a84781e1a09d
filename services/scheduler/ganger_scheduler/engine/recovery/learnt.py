"""What placement has learnt, as rows to store: the order of the nodes, and the mix of requests.

A key is a kind, a partition and a name. Only what has changed is handed out.
"""

from collections.abc import Iterable, Mapping

import msgspec

from ganger_scheduler.engine.placement.scoring import MAX_COUNTED, Class, ClassKey, Mix
from ganger_scheduler.engine.state.amounts import add
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.partitions import Pool

Key = tuple[str, str, str]
Memory = Mapping[Key, bytes]
NODE, COUNTS, READING, CLASS = "node", "counts", "reading", "class"
_encode = msgspec.json.Encoder(order="deterministic").encode


def take_changes(cluster: Cluster, stored: Iterable[Key]) -> dict[Key, bytes | None]:
    """None deletes a row. `stored` is read only when there may be rows to delete."""
    changes: dict[Key, bytes | None] = {}
    rewritten = [pool for pool in cluster.pools.values() if pool.mix.rewritten]
    if rewritten or cluster.nodes_removed:
        cluster.nodes_removed = False
        changes = {key: None for key in stored if _is_stale(cluster, key)}
    for pool in cluster.pools.values():
        if pool.moved:
            changes |= {(NODE, "", each.node.name): _encode(each.row) for each in pool.moved}
            pool.moved.clear()
        if pool.mix.changed or pool.mix.rewritten:
            changes |= _mix_rows(pool)
    return changes


def _is_stale(cluster: Cluster, key: Key) -> bool:
    kind, partition, name = key
    if kind == NODE:
        return name not in cluster.machines
    return partition not in cluster.pools or cluster.pools[partition].mix.rewritten


def _mix_rows(pool: Pool) -> dict[Key, bytes]:
    mix = pool.mix
    rows = {(COUNTS, pool.name, ""): _encode((mix.seen, mix.next_review, mix.review_due))}
    if mix.rewritten:
        rows[READING, pool.name, ""] = _encode(mix.reading)
    for place, key in enumerate(mix.counts):
        if mix.rewritten or key in mix.changed:
            rows[CLASS, pool.name, str(place)] = _encode((key, mix.counts[key], mix.sums[key]))
    mix.changed, mix.rewritten = {}, False
    return rows


def in_order(nodes: Iterable[str], memory: Memory) -> list[str]:
    """The order in which to put nodes back. Of two equal nodes, the earlier gets a task."""

    def row(name: str) -> tuple[bool, int, bytes]:
        digits = memory.get((NODE, "", name), b"")
        return not digits, len(digits), digits

    return sorted(nodes, key=row)


def recall(cluster: Cluster, memory: Memory) -> None:
    """A partition with no readable mix learns one from the demands that it has."""
    for kind, partition, _ in memory:
        if kind == COUNTS:
            pool = cluster.pool(partition)
            try:
                pool.adopt(_mix_of(partition, memory))
            except (msgspec.DecodeError, TypeError):
                pool.mix.rewritten = True


def _mix_of(partition: str, memory: Memory) -> Mix:
    mix, decode = Mix(), msgspec.json.decode
    counts = decode(memory[COUNTS, partition, ""], type=tuple[int, int, bool])
    mix.seen, mix.next_review, mix.review_due = counts
    mix.reading = decode(memory.get((READING, partition, ""), b"[]"), type=list[Class])
    for place in range(MAX_COUNTED):
        if (row := memory.get((CLASS, partition, str(place)))) is None:
            break
        key, count, sums = decode(row, type=tuple[ClassKey, int, dict[str, int]])
        mix.counts[key] = count
        add(mix.sums[key], tuple(sums.items()))
    return mix
