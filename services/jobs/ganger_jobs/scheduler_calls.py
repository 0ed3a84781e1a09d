"""The questions that this service puts to the scheduler, outside its stream."""

import asyncio
from collections.abc import Sequence

import grpc

from ganger.errors import GangerError, Reason
from ganger.transport import translated
from ganger.v1 import demand_pb2, job_pb2, scheduler_pb2, scheduler_pb2_grpc
from ganger_common.identity import Identity, Role
from ganger_jobs.reconciler.permissions import Permissions
from ganger_jobs.reconciler.streams.scheduler import OWNER

Metadata = tuple[tuple[str, str], ...]
Verdicts = Sequence[demand_pb2.Verdict]
PATIENCE_SECONDS = 2.0
_SMALL_SUBMISSION, _SMALL_DEMAND_BYTES = 4, 4096
"""Only what is this small shares a call, so that nobody waits on another's large check."""
_SECONDS_PER_DEMAND = 0.002


class SchedulerCalls:
    """Asks the scheduler whether it would admit jobs, why one waits, and who administers queues."""

    def __init__(self, channel: grpc.aio.Channel, metadata: Metadata) -> None:
        self.stub = scheduler_pb2_grpc.SchedulerServiceStub(channel)
        self._metadata = metadata
        self._checking = asyncio.Lock()
        self._gathered: list[demand_pb2.Demand] = []
        self._starts: list[int] = []
        self._next_check: asyncio.Task[Verdicts | None] | None = None

    async def admit(self, demands: Sequence[demand_pb2.Demand]) -> Verdicts | None:
        """Raise the scheduler's refusal of any of these demands. Return None if it is away."""
        small = len(demands) <= _SMALL_SUBMISSION and all(
            demand.ByteSize() <= _SMALL_DEMAND_BYTES for demand in demands
        )
        check = self._check_with_others if small else self._check
        if (verdicts := await check(demands)) is None:
            return None
        _require_accepted(demands, verdicts)
        return verdicts

    async def admit_changes(
        self, demands: Sequence[demand_pb2.Demand], *, may_delay: bool
    ) -> Verdicts:
        """As `admit`, for new terms of jobs that were accepted before."""
        request = scheduler_pb2.CheckDemandsRequest(
            demands=demands, changes_of_owner=OWNER, may_delay_reservations=may_delay
        )
        if (verdicts := await self._ask(request)) is None:
            message = "the scheduler does not answer, and has to allow the change"
            raise GangerError(Reason.UNREACHABLE, message)
        _require_accepted(demands, verdicts)
        return verdicts

    async def _check_with_others(self, demands: Sequence[demand_pb2.Demand]) -> Verdicts | None:
        """All that comes while one call is under way shares the next. Each is judged alone."""
        start = len(self._gathered)
        self._gathered += demands
        self._starts.append(start)
        if self._next_check is None:
            self._next_check = asyncio.create_task(self._check_gathered())
        try:
            verdicts = await asyncio.shield(self._next_check)
        except GangerError:
            # A refusal of the whole call may have been for somebody else's part of it.
            return await self._check(demands)
        return None if verdicts is None else verdicts[start : start + len(demands)]

    async def _check_gathered(self) -> Verdicts | None:
        async with self._checking:
            demands, self._gathered, self._next_check = self._gathered, [], None
            starts, self._starts = self._starts, []
            return await self._check(demands, starts)

    async def _check(
        self, demands: Sequence[demand_pb2.Demand], starts: Sequence[int] = ()
    ) -> Verdicts | None:
        request = scheduler_pb2.CheckDemandsRequest(demands=demands, group_starts=starts)
        return await self._ask(request)

    async def _ask(self, request: scheduler_pb2.CheckDemandsRequest) -> Verdicts | None:
        try:
            with translated():
                response = await self.stub.CheckDemands(
                    request,
                    metadata=self._metadata,
                    wait_for_ready=True,
                    timeout=PATIENCE_SECONDS + _SECONDS_PER_DEMAND * len(request.demands),
                )
        except GangerError as error:
            if error.reason in (Reason.UNREACHABLE, Reason.STORAGE_FAILED):
                return None
            raise
        return list(response.verdicts)

    async def explain(self, demand_id: str) -> demand_pb2.Explanation:
        request = scheduler_pb2.ExplainDemandRequest(owner=OWNER, demand_id=demand_id)
        try:
            with translated():
                explanation: demand_pb2.Explanation = await self.stub.ExplainDemand(
                    request, metadata=self._metadata, wait_for_ready=True, timeout=PATIENCE_SECONDS
                )
        except GangerError as error:
            if error.reason is Reason.UNREACHABLE:
                return demand_pb2.Explanation(
                    reason="SERVICE_AWAY",
                    message="the scheduler does not answer",
                    remedy="start it; the job then goes on by itself",
                )
            if error.reason is not Reason.NOT_FOUND:
                raise
            message = "the scheduler has not looked at it yet"
            return demand_pb2.Explanation(reason="SUBMITTED", message=message)
        return explanation

    async def permissions(self, caller: Identity, jobs: Sequence[job_pb2.Job]) -> Permissions:
        """The caller's rights over these jobs. Only a stranger's take a call."""
        permissions = Permissions(caller)
        if caller.role is not Role.USER or all(map(permissions.controls, jobs)):
            return permissions
        request = scheduler_pb2.ListAdministeredQueuesRequest(
            user=caller.user, groups=caller.groups, queues={job.queue for job in jobs}
        )
        try:
            with translated():
                response = await self.stub.ListAdministeredQueues(
                    request, metadata=self._metadata, wait_for_ready=True, timeout=PATIENCE_SECONDS
                )
        except GangerError as error:
            message = f"the scheduler cannot say whose queues {caller.user} administers: {error}"
            raise GangerError(Reason.UNREACHABLE, message) from None
        return Permissions(caller, frozenset(response.queues))


def _require_accepted(demands: Sequence[demand_pb2.Demand], verdicts: Verdicts) -> None:
    for demand, verdict in zip(demands, verdicts, strict=True):
        if verdict.state != demand_pb2.DEMAND_STATE_ACCEPTED:
            forbidden = verdict.state == demand_pb2.DEMAND_STATE_FORBIDDEN
            reason = Reason.FORBIDDEN if forbidden else Reason.NOT_ADMITTED
            raise GangerError(reason, f"job {demand.name}: {verdict.message}")
