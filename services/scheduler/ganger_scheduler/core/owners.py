"""The owners' streams, and what becomes of a client's demands while it has none."""

from collections.abc import Callable, Iterable
from functools import partial

from ganger.errors import GangerError, Reason
from ganger.units import format_duration
from ganger.v1.demand_pb2 import Demand, Verdict
from ganger.v1.scheduler_pb2 import GrantUpdate, OwnerUpdate
from ganger_common.core.interface import Link, Outbox, Stored
from ganger_common.core.peers import Peers
from ganger_common.core.timers import Timers
from ganger_common.demand_checks import require_name
from ganger_common.identity import Identity, Role
from ganger_common.settings import SchedulerSettings
from ganger_scheduler.core import convert
from ganger_scheduler.core.demands import DemandRecord, Demands
from ganger_scheduler.core.grants import Grants
from ganger_scheduler.core.quota import LIMITS
from ganger_scheduler.core.recovery import Recovery
from ganger_scheduler.core.storage.tables import ABSENCES
from ganger_scheduler.engine import StopCause


class Owners:
    """An absent client first has its demands without a grant set aside, so that nothing is held
    or evicted for somebody who may never return. Later all its demands lapse.
    """

    def __init__(
        self,
        stored: Stored,
        out: Outbox,
        peers: Peers,
        demands: Demands,
        grants: Grants,
        recovery: Recovery,
        settings: SchedulerSettings,
        now: float,
    ) -> None:
        self._out = out
        self._peers = peers
        self._demands = demands
        self._grants = grants
        self._recovery = recovery
        self._settings = settings
        self._away_times: dict[str, float] = {}
        self._asides: Timers[str] = Timers()
        self._lapses: Timers[str] = Timers()
        self.awaited: set[str] = set()
        """Owners with live demands that have not been heard from since the start."""
        away_times = {row[0]: row[1] for row in stored.rows(ABSENCES)}
        for owner in demands.owners():
            records = demands.of(owner).values()
            if owner not in away_times and any(record.in_engine for record in records):
                self.awaited.add(owner)
            if not any(record.of_service for record in records):
                self._await_return(owner, away_times.get(owner, now), now)

    def admit(self, link: Link, update: OwnerUpdate) -> None:
        assert link.caller is not None
        _check(link.caller, update)
        owner = link.caller.owner_name(update.owner)
        self._peers.admit(link, owner, update.frame, pin=link.caller.role is Role.SERVICE)

    def received(self, link: Link, update: OwnerUpdate, now: float) -> None:
        caller, owner = link.caller, self._peers.name(link)
        assert caller is not None
        _check(caller, update)
        if not update.frame.snapshot:
            if verdicts := self._apply(caller, owner, update, now):
                self._out.changes(link, GrantUpdate).verdicts.extend(verdicts)
            return
        if caller.owner_name(update.owner) != owner:
            raise GangerError(Reason.INVALID_ARGUMENT, "a stream cannot change its owner")
        self._end_absence(owner)
        # The answer takes its place in the stream now, ahead of the changes that follow.
        self._out.send(link, answer := GrantUpdate())
        # First, so that what is left out makes room under the limits for what is new.
        listed = {demand.id for demand in update.demands}
        self._remove(owner, [each for each in self._demands.of(owner) if each not in listed])
        answer.verdicts.extend(self._apply(caller, owner, update, now))
        self._grants.catch_up(each for each in self._demands.touched if each.owner == owner)
        answer.MergeFrom(self._grants.snapshot(owner))

    def _apply(
        self, caller: Identity, owner: str, update: OwnerUpdate, now: float
    ) -> list[Verdict]:
        verdicts = [self._put(caller, owner, demand, now) for demand in update.demands]
        for grant_id in update.released_grants:
            release = partial(self._grants.release, owner, grant_id)
            self._recovery.alone(f"grant {grant_id}", release, partial(self._fail_holder, grant_id))
        self._remove(owner, update.removed_demands)
        return verdicts

    def _put(self, caller: Identity, owner: str, demand: Demand, now: float) -> Verdict:
        def put() -> Verdict:
            of_service = caller.role is Role.SERVICE
            return self._demands.put(owner, of_service, as_asked_by(caller, demand, now))

        def fail(cause: str) -> Verdict:
            if record := self._demands.of(owner).get(demand.id):
                self._demands.fail(record, cause)
            return convert.rejection(demand.id, cause)

        return self._recovery.alone(f"demand {demand.id}", put, fail)

    def _fail_holder(self, grant_id: int, cause: str) -> None:
        if record := self._grants.demand_of(grant_id):
            self._demands.fail(record, cause)

    def _change(self, record: DemandRecord, change: Callable[[], None]) -> bool:
        """Return whether it was made. If not, the demand has failed and left the engine."""

        def act() -> bool:
            change()
            return True

        def fail(cause: str) -> bool:
            self._demands.fail(record, cause)
            return False

        return self._recovery.alone(f"demand {record.body.id}", act, fail)

    def _end(self, record: DemandRecord, cause: StopCause, message: str) -> None:
        if not self._change(record, partial(self._demands.remove, record, cause, message)):
            self._demands.forget(record)

    def closed(self, link: Link, owner: str, now: float) -> None:
        assert link.caller is not None
        if link.caller.role is not Role.SERVICE and self._demands.of(owner):
            self._await_return(owner, now, now)

    def tell(self, owner: str, verdict: Verdict) -> None:
        if (link := self._peers.link(owner)) is not None:
            self._out.changes(link, GrantUpdate).verdicts.append(verdict)

    def deadlines(self) -> list[float | None]:
        return [self._asides.next(), self._lapses.next()]

    def judge_absences(self, now: float) -> None:
        for owner in self._asides.due(now):
            self._out.put(ABSENCES, owner, self._away_times[owner])
            for record in self._demands.of(owner).values():
                if record.in_engine and not record.grants:
                    self._change(record, partial(self._demands.set_aside, record))
        for owner in self._lapses.due(now):
            away = format_duration(self._settings.absent_owner_seconds)
            self._out.note("an absent owner's demands lapse", owner=owner)
            for record in list(self._demands.of(owner).values()):
                self._end(record, StopCause.EXPIRED, f"its owner was away for {away}")
            self._end_absence(owner)

    def _await_return(self, owner: str, away_time: float, now: float) -> None:
        # Even an owner whose time ran out while the scheduler was down gets a moment to dial.
        soonest = now + self._settings.redial_seconds
        self._asides.set(owner, soonest)
        self._lapses.set(owner, max(away_time + self._settings.absent_owner_seconds, soonest))
        self._away_times[owner] = away_time

    def _end_absence(self, owner: str) -> None:
        self.awaited.discard(owner)
        self._asides.set(owner, None)
        self._lapses.set(owner, None)
        if self._away_times.pop(owner, None) is not None:
            self._out.delete(ABSENCES, owner)

    def _remove(self, owner: str, demand_ids: Iterable[str]) -> None:
        for demand_id in demand_ids:
            if (record := self._demands.of(owner).get(demand_id)) is not None:
                self._end(record, StopCause.OWNER, "its owner removed the demand")


def as_asked_by(caller: Identity, sent: Demand, now: float) -> Demand:
    """A copy of a demand, with the fields that only a service may choose filled in."""
    demand = Demand()
    demand.CopyFrom(sent)
    if caller.role is not Role.SERVICE:
        demand.user, demand.groups[:], demand.create_time = caller.user, caller.groups, now
        demand.place_time = 0
    elif not demand.create_time:
        demand.create_time = now
    return demand


def _check(caller: Identity, update: OwnerUpdate) -> None:
    require_name("the owner's name", update.owner, optional=True)
    # Some over the limit get a verdict each. A flood would hold up everybody else.
    if caller.role is not Role.SERVICE and len(update.demands) > (most := 2 * LIMITS["demands"]):
        raise GangerError(Reason.TOO_LARGE, f"an update has {most:,} demands at most")
