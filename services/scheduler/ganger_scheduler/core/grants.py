"""Every grant whose room is not free yet: stored, and announced to its owner and to nodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ganger.units import format_duration
from ganger.v1.grant_pb2 import Grant
from ganger.v1.scheduler_pb2 import GrantUpdate, NodeCapacity
from ganger_common.core.interface import Outbox, Stored
from ganger_common.core.peers import Peers
from ganger_common.core.timers import Timers
from ganger_scheduler import engine
from ganger_scheduler.core import convert, metrics
from ganger_scheduler.core.demands import DemandRecord, Demands
from ganger_scheduler.core.faults import report
from ganger_scheduler.core.ports import Ports
from ganger_scheduler.core.storage.history_writer import HistoryWriter
from ganger_scheduler.core.storage.tables import COUNTERS, GRANTS, counter

NODES_PEER = "nodes"


@dataclass(slots=True)
class _Record:
    body: Grant
    decided: engine.Grant
    """The engine's last word on it."""


class Grants:
    """Stores the engine's grants, announces their changes, and expires unused ones."""

    def __init__(
        self,
        stored: Stored,
        out: Outbox,
        scheduler: engine.Engine,
        peers: Peers,
        demands: Demands,
        ports: Ports,
        history: HistoryWriter,
        unused_seconds: float,
    ) -> None:
        self._out = out
        self._engine = scheduler
        self._peers = peers
        self._demands = demands
        self._ports = ports
        self._history = history
        self._unused_seconds = unused_seconds
        self._last_id = counter(stored, "grant")
        self._records: dict[int, _Record] = {}
        self._by_owner: dict[str, dict[int, Grant]] = {}
        self._expiries: Timers[int] = Timers()
        for grant_id, serial, borrowed, loan, claimant, body, decided_at_grant in stored.rows(
            GRANTS
        ):
            try:
                grant = Grant.FromString(body)
                private = bool(borrowed), bool(loan), claimant, decided_at_grant
                decided = convert.engine_grant(grant, str(serial), *private)
            except Exception as error:
                # Nodes stops a task whose grant has gone, and its slot waits again.
                report(out, f"grant {grant_id}", error)
                out.delete(GRANTS, grant_id)
                continue
            self._index(_Record(grant, decided))
            if decided.ports:
                ports.hold(grant.address, grant.node, grant.ports)

    @property
    def last_id(self) -> int:
        return self._last_id

    def to_restore(self) -> list[engine.Grant]:
        return [record.decided for record in self._records.values()]

    def epoch_of(self, node: str) -> int:
        """The node's epoch, as its grants record it."""
        bodies = (record.body for record in self._records.values())
        return next((grant.node_epoch for grant in bodies if grant.node == node), 0)

    def demand_of(self, grant_id: int) -> DemandRecord | None:
        record = self._records.get(grant_id)
        return self._demands.get(record.decided.demand_id) if record else None

    def snapshot(self, peer: str) -> GrantUpdate:
        """All grants for the nodes service, and its own for an owner."""
        if peer == NODES_PEER:
            grants: Iterable[Grant] = (record.body for record in self._records.values())
        else:
            grants = self._by_owner.get(peer, {}).values()
        frame = self._peers.snapshot_frame(peer)
        return GrantUpdate(frame=frame, grants=grants, last_grant_id=self._last_id)

    def add(self, decided: engine.Grant, node: NodeCapacity) -> None:
        demand = self._demands.get(decided.demand_id)
        assert demand is not None
        grant = Grant(
            id=decided.id,
            owner=demand.owner,
            demand_id=demand.body.id,
            attempt=decided.attempt,
            request_id=decided.request_id,
            index=decided.index,
            user=decided.user,
            queue=decided.queue,
            node=decided.node,
            address=node.address,
            resources=decided.resources,
            gpus=decided.gpus,
            ports=self._ports.take(decided.node, decided.ports) if decided.ports else None,
            state=convert.GRANT_STATES[decided.state],
            stop=convert.stop_message(decided.stop) if decided.stop else None,
            create_time=decided.create_time,
            expire_time=None if demand.of_service else decided.create_time + self._unused_seconds,
            node_epoch=node.epoch,
            run_start_time=decided.run_since,
        )
        record = _Record(grant, decided)
        self._index(record)
        self._demands.start(demand, decided.create_time)
        self._last_id = decided.id
        self._out.put(COUNTERS, "grant", decided.id)
        self._out.count(metrics.GRANTS, decided.queue)
        self._out.trace(demand.body.id, "room granted", grant=decided.id, node=decided.node)
        self._publish(record)

    def revise(self, decided: engine.Grant) -> None:
        """Follow the engine's marking, unmarking or revoking of a grant."""
        if self._restate(self._records[decided.id], decided):
            self._publish(self._records[decided.id])

    def free(self, decisions: engine.Decisions) -> None:
        """Record the grants that have ended, and the slots that they finished."""
        for slot in decisions.done:
            self._demands.finish(slot)
        if not (ended := [grant for grant in decisions.removed if grant.id in self._records]):
            return
        try:
            self._history.grants_ended(ended, decisions.done)
        except Exception as error:
            report(self._out, "the history of some grants", error)
        for grant in ended:
            self._remove(grant)

    def drop(self, grants: list[engine.Grant], *, slots_done: bool = False) -> None:
        """End grants without the engine, which must be made anew afterwards."""
        slots = [engine.Slot(g.demand_id, g.attempt, g.request_id, g.index) for g in grants]
        self.free(engine.Decisions(removed=grants, done=slots if slots_done else []))

    def _remove(self, decided: engine.Grant) -> None:
        record = self._records.pop(decided.id)
        grant, owner = record.body, record.body.owner
        del self._by_owner[owner][decided.id]
        if not self._by_owner[owner]:
            del self._by_owner[owner]
        if (demand := self._demands.get(decided.demand_id)) is not None:
            self._demands.lose_grant(demand, decided.id)
        if decided.ports:
            self._ports.give_back(grant.address, grant.ports)
        self._expiries.set(decided.id, None)
        self._out.delete(GRANTS, decided.id)
        if self._restate(record, decided):
            # This update is the owner's only chance to hear why the grant went.
            for update in self._updates(owner):
                update.grants.append(grant)
        for update in self._updates(owner, NODES_PEER):
            update.removed_grants.append(decided.id)

    def catch_up(self, demands: Iterable[DemandRecord]) -> None:
        """Follow revocations that the engine has made, and would report only when it schedules."""
        for grant_id in sorted(each for demand in demands for each in demand.grants):
            self._follow(grant_id)

    def release(self, owner: str, grant_id: int) -> None:
        """Revoke a grant that its owner gave back. Anybody else's word counts for nothing."""
        if grant_id in self._by_owner.get(owner, ()):
            self._engine.release_grant(grant_id, message="its owner gave the grant back")
            self._follow(grant_id)

    def use(self, grant_id: int) -> None:
        """A task has started on a grant, so it no longer expires."""
        record = self._records.get(grant_id)
        if record is not None and record.body.HasField("expire_time"):
            record.body.ClearField("expire_time")
            self._expiries.set(grant_id, None)
            self._publish(record)

    def next_expiry(self) -> float | None:
        return self._expiries.next()

    def expire(self, now: float) -> None:
        """Revoke the grants on which no task has started in time."""
        spent: dict[DemandRecord, None] = {}
        for grant_id in self._expiries.due(now):
            grant = self._engine.grant(grant_id)
            if grant is None or grant.state is engine.GrantState.REVOKED:
                continue
            demand = self._demands.get(grant.demand_id)
            assert demand is not None
            message = f"no task started on it within {format_duration(self._unused_seconds)}"
            if self._demands.count_unused(demand, grant.request_id, grant.index):
                message += ", nor on the one before, so its slot gets no other in this attempt"
                spent[demand] = None
            self._engine.release_grant(grant_id, engine.StopCause.EXPIRED, message)
            self._follow(grant_id)
        for demand in spent:
            self._demands.give_up_unused(demand)

    def _follow(self, grant_id: int) -> None:
        if (decided := self._engine.grant(grant_id)) is not None:
            self.revise(decided)

    def _index(self, record: _Record) -> None:
        grant, grant_id = record.body, record.decided.id
        self._records[grant_id] = record
        self._by_owner.setdefault(grant.owner, {})[grant_id] = grant
        if (demand := self._demands.get(record.decided.demand_id)) is not None:
            demand.grants.add(grant_id)
        if grant.HasField("expire_time"):
            self._expiries.set(grant_id, grant.expire_time)

    def _publish(self, record: _Record) -> None:
        grant, decided = record.body, record.decided
        claimant = decided.stop.claimant if decided.stop else ""
        private = int(decided.demand_id), decided.borrowed, decided.loan, claimant
        body = grant.SerializeToString(deterministic=True)
        self._out.put(GRANTS, decided.id, *private, body, decided.decided_at_grant)
        for update in self._updates(grant.owner, NODES_PEER):
            update.grants.append(grant)

    def _updates(self, *peers: str) -> Iterator[GrantUpdate]:
        for peer in peers:
            if (link := self._peers.link(peer)) is not None:
                yield self._out.changes(link, GrantUpdate)

    def _restate(self, record: _Record, decided: engine.Grant) -> bool:
        """Take over the engine's state of a grant, and return whether it is news."""
        before, record.decided = record.decided, decided
        if (before.state, before.stop) == (decided.state, decided.stop):
            return False
        record.body.state = convert.GRANT_STATES[decided.state]
        record.body.ClearField("stop")
        if decided.stop is not None:
            record.body.stop.CopyFrom(convert.stop_message(decided.stop))
        state, stop = decided.state.name.lower(), decided.stop
        why = stop.message if stop else "the need for its room has gone"
        self._out.trace(record.body.demand_id, f"grant {state}", grant=decided.id, cause=why)
        if stop and before.state is not decided.state is engine.GrantState.REVOKED:
            self._out.count(metrics.STOPS, decided.queue, stop.cause.name.lower())
        return True
