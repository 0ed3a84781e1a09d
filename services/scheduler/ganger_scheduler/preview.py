"""What a change would do: two copies of the engine run side by side, and one gets the change.

It touches nothing of the core's, so it can run in a thread.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_GPUS, MAX_SECONDS
from ganger.v1 import scheduler_pb2 as pb
from ganger_common.demand_checks import is_amount
from ganger_scheduler.core import convert
from ganger_scheduler.core.configuration import read_config
from ganger_scheduler.core.demands import DemandRecord
from ganger_scheduler.core.snapshot import Snapshot
from ganger_scheduler.engine import Engine, Grant, GrantState, Node, StopCause
from ganger_scheduler.engine.lookahead.clone import EngineClone
from ganger_scheduler.engine.recovery.learnt import in_order

MAX_STEPS = 2000
MAX_OUTCOMES = 10_000
"""In each list."""
NEAR_SECONDS = 3600
"""A node's deadline that the change does not touch is followed only if it is this near."""
_EVICTIONS = (StopCause.PREEMPTED, StopCause.NODE_SHRUNK, StopCause.GANG_BROKEN)


class _Event(NamedTuple):
    time: float
    starts: bool
    serial: int


class _Future:
    """The starts and evictions of one engine's run ahead."""

    def __init__(self, engine: Engine, now: float) -> None:
        self.engine = engine
        self.run = engine.run_ahead(now)
        self.events: defaultdict[_Event, list[Grant]] = defaultdict(list)
        self.observed: list[str] = []

    @property
    def is_settling(self) -> bool:
        """Some room is on its way from a victim to whoever gets it."""
        causes = (stop.cause for stop in self.run.marked.values())
        return self.run.has_stopping_tasks or StopCause.PREEMPTED in causes

    @property
    def notices(self) -> dict[int, float]:
        """When each marked grant is to be revoked."""
        return {id: stop.kill_time or 0 for id, stop in self.run.marked.items()}

    def step(self) -> None:
        now, decisions = self.run.next_time, self.run.step()
        self.observed += decisions.observed
        for grant in decisions.granted:
            self.events[_Event(now, True, int(grant.demand_id))].append(grant)
        for grant in decisions.changed:
            if grant.state is GrantState.REVOKED and grant.stop and grant.stop.cause in _EVICTIONS:
                self.events[_Event(now, False, int(grant.demand_id))].append(grant)


def preview(
    snapshot: Snapshot, frozen: EngineClone[Engine] | None, request: pb.PreviewChangeRequest
) -> pb.Preview:
    config = read_config(request.config) if "config" in request else None
    nodes = {n.name: convert.engine_node(n, snapshot.ports.get(n.name, 0)) for n in snapshot.nodes}
    resized = [_resized(nodes[size.name], size) for size in request.nodes if size.name in nodes]
    records = {record.key: record for record in snapshot.accepted()}
    copy = frozen.thaw if frozen else partial(_rebuilt, snapshot, nodes)
    changed = _Future(copy(), snapshot.now)
    if config is not None:
        changed.engine.reconfigure(config)
    for node in resized:
        changed.engine.put_node(node)
    unchanged = _Future(copy(), snapshot.now)
    end_time, played_out = _play(changed, unchanged, snapshot.now)

    warnings = []
    if frozen is None:
        warnings.append(
            "on a cluster this large, the preview starts as a restarted scheduler would: "
            "where gangs wait or evictions are under way, it may name other jobs"
        )
    if not snapshot.hears_nodes:
        warnings.append("the nodes service is away, so nothing happens before it is back")
    if not played_out:
        warnings.append(f"the preview stops after {MAX_STEPS:,} steps, with more still to happen")
    warnings += (
        f"preemption only observes: {note}"
        for note in changed.observed[:100]
        if note not in unchanged.observed
    )
    lists = _compare(changed.events, unchanged.events)
    if max(map(len, lists)) > MAX_OUTCOMES:
        warnings.append(f"only the first {MAX_OUTCOMES:,} starts and evictions are listed")
    caused, averted, regardless = (
        [_outcome(*each, records[str(each[0].serial)]) for each in found[:MAX_OUTCOMES]]
        for found in lists
    )
    return pb.Preview(
        create_time=snapshot.now,
        caused=caused,
        averted=averted,
        regardless=regardless,
        warnings=warnings,
        end_time=end_time,
    )


def _rebuilt(snapshot: Snapshot, nodes: Mapping[str, Node]) -> Engine:
    """A restart from the snapshot, where making a clone would hold up scheduling."""
    engine = Engine(snapshot.config)
    for name in in_order(nodes, snapshot.learnt):
        engine.put_node(nodes[name])
    demands = [record.to_restore() for record in snapshot.accepted() if record.in_engine]
    engine.restore(demands, snapshot.grants, snapshot.last_grant_id, snapshot.learnt)
    return engine


def _resized(node: Node, size: pb.NodeSize) -> Node:
    sound = all(map(is_amount, size.resources.values())) and len(size.gpus) <= MAX_GPUS
    if not (sound and 0 <= size.overcommit_time <= 2 * MAX_SECONDS):
        message = f"the new size or the deadline of {node.name} is out of range"
        raise GangerError(Reason.INVALID_ARGUMENT, message)
    return replace(
        node,
        resources=dict(sorted(size.resources.items())),
        gpus=tuple(sorted(set(size.gpus))),
        overcommit_time=size.overcommit_time if "overcommit_time" in size else None,
    )


def _play(changed: _Future, unchanged: _Future, now: float) -> tuple[float, bool]:
    """Run both until the change has played out. Return the time, and whether it has."""
    futures = (changed, unchanged)
    # Work that has not had its minimum run time is evicted only when it has.
    leaves = (leaf for future in futures for leaf in future.engine.config.leaves)
    all_ripe = now + max((leaf.min_run_time for leaf in leaves), default=0)
    soon = now + NEAR_SECONDS
    for _ in range(MAX_STEPS):
        for future in futures:
            if future.run.next_time <= now:
                future.step()
        next_time = min(future.run.next_time for future in futures)
        goes_on = next_time <= max(now, all_ripe) or _is_under_way(changed, unchanged, soon)
        if next_time == math.inf or not goes_on:
            return now, True
        now = next_time
    return now, False


def _is_under_way(changed: _Future, unchanged: _Future, soon: float) -> bool:
    if changed.is_settling or unchanged.is_settling:
        return True
    notices = changed.notices
    return notices != unchanged.notices or min(notices.values(), default=math.inf) <= soon


_Events = list[tuple[_Event, list[Grant]]]


def _compare(
    changed: Mapping[_Event, list[Grant]], unchanged: Mapping[_Event, list[Grant]]
) -> tuple[_Events, _Events, _Events]:
    """The tasks that are only in the first, only in the second, and in both.

    A job's tasks are alike to its owner, so only their number counts.
    """
    lists: tuple[_Events, _Events, _Events] = [], [], []
    for event in sorted(changed.keys() | unchanged.keys()):
        ours, theirs = changed.get(event, []), unchanged.get(event, [])
        ours, theirs = _shared_first(ours, theirs), _shared_first(theirs, ours)
        both = min(len(ours), len(theirs))
        for found, grants in zip(lists, (ours[both:], theirs[both:], ours[:both]), strict=True):
            if grants:
                found.append((event, grants))
    return lists


def _shared_first(grants: list[Grant], others: list[Grant]) -> list[Grant]:
    shared = {(grant.request_id, grant.index) for grant in others}
    return sorted(grants, key=lambda grant: (grant.request_id, grant.index) not in shared)


def _outcome(event: _Event, grants: Sequence[Grant], record: DemandRecord) -> pb.Outcome:
    resources: Counter[str] = Counter()
    for grant in grants:
        resources.update(grant.resources)
    stop = None if event.starts else grants[0].stop
    return pb.Outcome(
        kind=pb.OUTCOME_KIND_START if event.starts else pb.OUTCOME_KIND_EVICTION,
        owner=record.owner,
        demand_id=record.body.id,
        name=record.body.name or record.body.id,
        user=record.body.user,
        queue=record.verdict.queue,
        tasks=len(grants),
        resources={name: round(amount, 3) for name, amount in resources.items() if amount},
        nodes=sorted({grant.node for grant in grants}),
        time=event.time,
        stop=convert.stop_message(stop) if stop else None,
    )
