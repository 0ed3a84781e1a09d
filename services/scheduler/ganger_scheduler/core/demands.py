"""Every demand that an owner has not removed yet, with its verdict and its done slots."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec
from google.protobuf.message import DecodeError

from ganger.limits import MAX_NAME, MAX_SECONDS
from ganger.v1.demand_pb2 import (
    DEMAND_STATE_ACCEPTED,
    DEMAND_STATE_EXPIRED,
    DEMAND_STATE_FORBIDDEN,
    DEMAND_STATE_REJECTED,
    DEMAND_STATE_UNSPECIFIED,
    Demand,
    Verdict,
)
from ganger_common.core.interface import Outbox, Row, Stored
from ganger_common.core.transitions import Transitions
from ganger_common.demand_checks import count_slots, fault_in
from ganger_scheduler import engine
from ganger_scheduler.core import convert, metrics
from ganger_scheduler.core.faults import report
from ganger_scheduler.core.quota import Quota
from ganger_scheduler.core.storage.history_writer import HistoryWriter
from ganger_scheduler.core.storage.tables import COUNTERS, DEMANDS, SLOTS, counter
from ganger_scheduler.engine.admission.checks import lifetime_in

_BAD_ID = f"a demand's id has 1 to {MAX_NAME} characters"
TRIES_PER_SLOT = 2
"""How many grants a slot may let expire. Without a limit it would hold its room for ever."""

_REFUSED = (DEMAND_STATE_FORBIDDEN, DEMAND_STATE_REJECTED)
DEMAND_STATES = Transitions(
    "a demand",
    {
        DEMAND_STATE_UNSPECIFIED: {DEMAND_STATE_ACCEPTED, *_REFUSED},
        DEMAND_STATE_ACCEPTED: {*_REFUSED, DEMAND_STATE_EXPIRED},
    },
)


@dataclass(eq=False, slots=True)
class DemandRecord:
    """One owner's demand, with its verdict and what has become of its slots."""

    serial: int
    """Owners choose their own ids, so the engine and the tables know a demand by this."""
    owner: str
    of_service: bool
    body: Demand
    """The demand without its done slots, or only the id and user of one that made no sense."""
    verdict: Verdict
    started: bool = False
    set_aside: bool = False
    """Whether the demand is kept out of the engine because its owner is away."""
    start_time: float | None = None
    """When the demand had its first grant."""
    wait_time: float | None = None
    """When the demand last lost all its room and went back to wait."""
    wait_record: engine.WaitRecord | None = None
    done: dict[str, set[int]] = field(default_factory=dict)
    times_unused: dict[tuple[str, int], int] = field(default_factory=dict)
    grants: set[int] = field(default_factory=set)

    @property
    def key(self) -> str:
        return str(self.serial)

    @property
    def accepted(self) -> bool:
        return self.verdict.state == DEMAND_STATE_ACCEPTED

    @property
    def in_engine(self) -> bool:
        return self.accepted and not self.set_aside

    @property
    def waits(self) -> bool:
        return count_slots(self.body) > len(self.grants) + sum(map(len, self.done.values()))

    def for_engine(self) -> engine.Demand:
        return convert.engine_demand(self.key, self.body, self.done, started=self.started)

    def to_restore(self) -> engine.StoredDemand:
        verdict = convert.engine_acceptance(self.key, self.verdict)
        progress = self.started, self.wait_time, self.wait_record
        return engine.StoredDemand(self.for_engine(), verdict, *progress)

    def fields(self) -> Row:
        """What a copy is made from, without its grants. Quicker to take than the copy itself."""
        done = {request: set(slots) for request, slots in self.done.items()} if self.done else {}
        return (
            self.serial, self.owner, self.of_service, self.body, self.verdict,
            self.started, self.set_aside, self.start_time, self.wait_time, self.wait_record, done,
        )  # fmt: skip


class Demands:
    """Stores the owners' demands, and keeps the engine's jobs in step with them."""

    def __init__(
        self,
        stored: Stored,
        out: Outbox,
        scheduler: engine.Engine,
        history: HistoryWriter,
        longest_grace: float,
    ) -> None:
        self._longest_grace = longest_grace
        self._out = out
        self._history = history
        self._engine = scheduler
        self._last_serial = counter(stored, "demand")
        self._by_key: dict[str, DemandRecord] = {}
        self._by_owner: dict[str, dict[str, DemandRecord]] = {}
        self._quota = Quota()
        self.touched: set[DemandRecord] = set()
        """The demands whose grants may have been revoked since the core last emptied this."""
        self.failed: list[DemandRecord] = []
        """The demands that `fail` has ended, until the core tells their owners."""
        self.closed = ""
        """Why no new demand is taken, if none is."""
        self._unsaved: dict[DemandRecord, None] = {}
        for row in stored.rows(DEMANDS):
            self._load(row)
        for key, serial, request_id, index, done, times_unused in stored.rows(SLOTS):
            if (record := self._by_key.get(str(serial))) is None:
                out.delete(SLOTS, key)
                continue
            if done:
                record.done.setdefault(request_id, set()).add(index)
            if times_unused:
                record.times_unused[request_id, index] = times_unused

    def _load(self, row: Row) -> None:
        """Limits are not checked: what was accepted once stays so."""
        serial, owner, of_service, started, set_aside, body, verdict, *times, wait_record = row
        try:
            messages = Demand.FromString(body), Verdict.FromString(verdict)
        except (DecodeError, TypeError) as error:
            cause = report(self._out, f"stored demand {serial} of {owner}", error)
            if name := _id_in(body, verdict):
                messages = Demand(id=name), convert.rejection(name, cause)
                self._index(record := DemandRecord(serial, owner, bool(of_service), *messages))
                self._save(record)
            else:
                self._out.delete(DEMANDS, serial)
            return
        state = bool(started), bool(set_aside), times[0], times[1]
        self._index(record := DemandRecord(serial, owner, bool(of_service), *messages, *state))
        if started and record.start_time is None:
            # The demand started before such times were kept.
            record.start_time = record.body.create_time
        if wait_record is not None:
            with suppress(msgspec.DecodeError, TypeError):  # The engine estimates one.
                record.wait_record = msgspec.json.decode(wait_record, type=engine.WaitRecord)
        self._fix_lifetime(record)

    def _fix_lifetime(self, record: DemandRecord) -> None:
        """A demand admitted before verdicts had a lifetime keeps the one that it has now."""
        leaf = self._engine.config.queues.get(record.verdict.queue)
        if leaf and record.accepted and not record.verdict.HasField("lifetime_seconds"):
            timed = record.body.HasField("time_limit_seconds")
            record.verdict.lifetime_seconds = lifetime_in(leaf, timed=timed)
            self._save(record)

    def in_engine(self) -> list[DemandRecord]:
        return [each for each in self._by_key.values() if each.in_engine]

    def fields(self) -> list[Row]:
        return [each.fields() for each in self._by_key.values()]

    def get(self, key: str) -> DemandRecord | None:
        return self._by_key.get(key)

    def of(self, owner: str) -> Mapping[str, DemandRecord]:
        return self._by_owner.get(owner, {})

    def owners(self) -> Iterable[str]:
        return self._by_owner.keys()

    def put(self, owner: str, of_service: bool, demand: Demand) -> Verdict:
        """Admit a demand or bring it up to date. It becomes the record's, so pass a copy."""
        if of_service and demand.scheduling.grace_seconds > self._longest_grace:
            # The job was accepted under a higher limit.
            demand.scheduling.grace_seconds = self._longest_grace
        record = self.of(owner).get(demand.id)
        if record is None:
            if not 0 < len(demand.id) <= MAX_NAME:
                return convert.rejection(demand.id, _BAD_ID)
            return self._admit(owner, of_service, demand)
        if not record.accepted or demand.attempt < record.body.attempt:
            return record.verdict
        demand.user, demand.create_time = record.body.user, record.body.create_time
        if demand == record.body and not record.set_aside:
            return record.verdict
        # What was accepted under wider limits may still finish slots, and start again.
        fault = "" if _asks_the_same(demand, record.body) else self._fault_in_change(record, demand)
        done = _take_done(demand)
        if not fault:
            self._update(record, demand, done)
        elif demand.attempt > record.body.attempt:
            self._engine.remove_demand(record.key, message=fault)
            self.judge(record, convert.rejection(demand.id, fault))
        else:
            # A slip in an edit is no reason to stop the work that runs.
            verdict = Verdict(warnings=[f"a change was ignored: {fault}"])
            verdict.MergeFrom(record.verdict)
            return verdict
        return record.verdict

    def fault_in_new(self, demand: Demand) -> str:
        if len(demand.id) > MAX_NAME:
            return _BAD_ID
        return self.closed or self._fault_in(demand)

    def _fault_in_change(self, record: DemandRecord, demand: Demand) -> str:
        if (fault := self._fault_in(demand)) or record.of_service:
            return fault
        return self._quota.fault_with(_without_done(demand), instead_of=record.body)

    def _fault_in(self, demand: Demand) -> str:
        if demand.scheduling.grace_seconds > self._longest_grace:
            return f"grace_seconds is over the cluster's limit of {self._longest_grace:g}"
        return fault_in(demand)

    def _admit(self, owner: str, of_service: bool, demand: Demand) -> Verdict:
        if fault := self.fault_in_new(demand):
            demand = Demand(id=demand.id, user=demand.user)
        done = _take_done(demand)
        if not of_service and (excess := self._quota.fault_with(demand)):
            # Not stored, or the limit would bound nothing.
            return convert.rejection(demand.id, fault or excess)
        self._last_serial += 1
        self._out.put(COUNTERS, "demand", self._last_serial)
        verdict = convert.rejection(demand.id, fault) if fault else Verdict()
        record = DemandRecord(self._last_serial, owner, of_service, demand, verdict)
        self._index(record)
        if fault:
            self._save(record)
        else:
            try:
                self._finish_slots(record, done)
                self._offer(record)
            except Exception:
                self.forget(record)
                raise
        return record.verdict

    def _update(self, record: DemandRecord, demand: Demand, done: list[tuple[str, int]]) -> None:
        if demand.attempt > record.body.attempt:
            self._forget_slots(record)
        if self._finish_slots(record, done) or demand != record.body or record.set_aside:
            before, record.body = record.body, demand
            try:
                self._offer(record)
            except Exception:
                record.body = before
                raise
            if not record.of_service:
                self._quota.remove(before)
                self._quota.add(demand)

    def _offer(self, record: DemandRecord) -> None:
        demand = record.for_engine()
        if record.set_aside:
            demand = replace(demand, queue=record.verdict.queue, allow_shorter_lifetime=True)
        verdict = self._engine.put_demand(demand)
        record.set_aside = False
        if verdict.state is not engine.DemandState.ACCEPTED:
            self._engine.remove_demand(record.key, message=verdict.message)
        self.judge(record, convert.verdict_message(record.body.id, verdict))

    def fail(self, record: DemandRecord, cause: str) -> None:
        """End a demand without the engine, which must be made anew afterwards."""
        if record.accepted:
            self.judge(record, convert.rejection(record.body.id, cause))
            self.failed.append(record)

    def store(self) -> None:
        """Write the demands that have changed. Call it last before each commit."""
        for key, wait_record in self._engine.take_wait_records().items():
            if (record := self._by_key.get(key)) and record.wait_record != wait_record:
                record.wait_record = wait_record
                self._save(record)
        for record in self._unsaved:
            flags = record.of_service, record.started, record.set_aside
            body = record.body.SerializeToString(deterministic=True)
            verdict = record.verdict.SerializeToString()
            kept = record.wait_record and msgspec.json.encode(record.wait_record)
            progress = record.start_time, record.wait_time, kept
            self._out.put(DEMANDS, record.serial, record.owner, *flags, body, verdict, *progress)
        self._unsaved.clear()

    def judge(self, record: DemandRecord, verdict: Verdict) -> None:
        """Record a verdict that the engine has acted on already."""
        DEMAND_STATES.checked(record.verdict.state, verdict.state)
        if verdict.state != DEMAND_STATE_ACCEPTED:
            self._record_history(record)
            self._out.trace(record.body.id, "demand ended", cause=verdict.message)
        record.verdict = verdict
        self.touched.add(record)
        self._save(record)

    def remove(self, record: DemandRecord, cause: engine.StopCause, message: str) -> None:
        self._engine.remove_demand(record.key, cause, message)
        self.touched.add(record)
        self._record_history(record)
        self.forget(record)

    def forget(self, record: DemandRecord) -> None:
        self._unsaved.pop(record, None)
        self._forget_slots(record)
        self._out.delete(DEMANDS, record.serial)
        del self._by_key[record.key], self._by_owner[record.owner][record.body.id]
        if not self._by_owner[record.owner]:
            del self._by_owner[record.owner]
        if not record.of_service:
            self._quota.remove(record.body)

    def set_aside(self, record: DemandRecord) -> None:
        """Stop scheduling a demand that has no grant, until its owner puts it again."""
        self._engine.remove_demand(record.key)
        record.set_aside, record.wait_record = True, None
        self._save(record)

    def start(self, record: DemandRecord, now: float) -> None:
        if not record.started:
            record.started, record.start_time = True, now
            queue, wait = record.verdict.queue, max(now - record.body.create_time, 0)
            self._out.count(metrics.STARTS, queue)
            self._out.count(metrics.WAIT_SECONDS, queue, by=wait)
            self._save(record)

    def lose_grant(self, record: DemandRecord, grant_id: int) -> None:
        record.grants.discard(grant_id)
        if not record.grants and record.waits:
            record.wait_time = self._history.now
            self._save(record)

    def finish(self, slot: engine.Slot) -> None:
        """Record a slot that the engine has found done."""
        record = self._by_key.get(slot.demand_id)
        if record is not None and record.body.attempt == slot.attempt:
            self._finish_slots(record, [(slot.request_id, slot.slot_index)])

    def count_unused(self, record: DemandRecord, request_id: str, index: int) -> bool:
        """Note that a slot's grant expired; return whether that was its last try."""
        times = record.times_unused.get((request_id, index), 0) + 1
        record.times_unused[request_id, index] = times
        self._save_slot(record, request_id, index)
        return times >= TRIES_PER_SLOT

    def give_up_unused(self, record: DemandRecord) -> None:
        """Ask no more for the slots that have had their last try."""
        spent = [slot for slot, times in record.times_unused.items() if times >= TRIES_PER_SLOT]
        if self._finish_slots(record, spent):
            self._offer(record)

    def _record_history(self, record: DemandRecord) -> None:
        if record.accepted:
            queue = record.verdict.queue
            self._history.demand_ended(record.serial, record.body, queue, record.start_time)

    def _finish_slots(self, record: DemandRecord, slots: Iterable[tuple[str, int]]) -> bool:
        """Mark slots as done, and return whether any was not."""
        changed = False
        for request_id, index in slots:
            if index not in (done := record.done.setdefault(request_id, set())):
                done.add(index)
                self._save_slot(record, request_id, index)
                changed = True
        return changed

    def _forget_slots(self, record: DemandRecord) -> None:
        done = [(request, index) for request, each in record.done.items() for index in each]
        for request_id, index in (*done, *record.times_unused):
            self._out.delete(SLOTS, _slot_key(record, request_id, index))
        record.done, record.times_unused = {}, {}

    def _index(self, record: DemandRecord) -> None:
        self._by_key[record.key] = record
        self._by_owner.setdefault(record.owner, {})[record.body.id] = record
        if not record.of_service:
            self._quota.add(record.body)

    def _save(self, record: DemandRecord) -> None:
        self._unsaved[record] = None

    def _save_slot(self, record: DemandRecord, request_id: str, index: int) -> None:
        done = index in record.done.get(request_id, ())
        times_unused = record.times_unused.get((request_id, index), 0)
        key = _slot_key(record, request_id, index)
        self._out.put(SLOTS, key, record.serial, request_id, index, done, times_unused)


def _slot_key(record: DemandRecord, request_id: str, index: int) -> str:
    return f"{record.serial}/{index}/{request_id}"


def _take_done(demand: Demand) -> list[tuple[str, int]]:
    """Move the done slots out of a demand. They have rows of their own, as they come one by one."""
    done: list[tuple[str, int]] = []
    for request in demand.requests:
        if request.done:
            done += [(request.id, index) for index in request.done if index < request.count]
            request.ClearField("done")
    return done


def _without_done(demand: Demand) -> Demand:
    copy = Demand()
    copy.CopyFrom(demand)
    for request in copy.requests:
        request.ClearField("done")
    return copy


def _asks_the_same(demand: Demand, accepted: Demand) -> bool:
    """Whether a demand is the accepted one, but for its progress or a shorter grace."""
    if not 0 <= demand.scheduling.grace_seconds <= accepted.scheduling.grace_seconds:
        return False
    if any(each.done and max(each.done) >= each.count for each in demand.requests):
        return False
    plain = _without_done(demand)
    plain.attempt = accepted.attempt
    if 0 <= demand.checkpoint_time <= MAX_SECONDS:
        plain.checkpoint_time = accepted.checkpoint_time
    if accepted.scheduling.HasField("grace_seconds"):
        plain.scheduling.grace_seconds = accepted.scheduling.grace_seconds
    return plain == accepted


def _id_in(body: bytes, verdict: bytes) -> str:
    """Of a stored demand, from whichever of its messages can be read."""
    with suppress(DecodeError, TypeError):
        return Demand.FromString(body).id
    with suppress(DecodeError, TypeError):
        return Verdict.FromString(verdict).demand_id
    return ""
