"""Changes a job's priority, queue or time limit, once the scheduler has allowed it."""

from functools import partial

from ganger.errors import GangerError, Reason
from ganger.v1 import demand_pb2, jobs_pb2
from ganger_common.identity import Identity, Role
from ganger_common.shell.shell import Shell
from ganger_jobs.archive import Archive
from ganger_jobs.reconciler import updates
from ganger_jobs.reconciler.core import JobsCore
from ganger_jobs.reconciler.lifecycle.reconcile import require_unfinished
from ganger_jobs.reconciler.model.job import Job
from ganger_jobs.reconciler.storage.records import ListedJob
from ganger_jobs.scheduler_calls import SchedulerCalls

_METHOD, _Response = "UpdateJob", jobs_pb2.UpdateJobResponse
_TRIES = 20
_Verdicts = dict[tuple[object, ...], demand_pb2.Verdict]
"""By the premises of the revision that each is for, and by its terms."""


class Updates:
    def __init__(self, shell: Shell[JobsCore], scheduler: SchedulerCalls) -> None:
        self._shell = shell
        self._archive = Archive(shell)
        self._scheduler = scheduler

    async def update(
        self, request: jobs_pb2.UpdateJobRequest, caller: Identity
    ) -> jobs_pb2.UpdateJobResponse:
        earlier = await self._shell.write(
            lambda core, _: core.replies.recall(caller, _METHOD, request, _Response)
        )
        if earlier is not None:
            return earlier
        found = await self._archive.look_up([request.job])
        entry = await self._shell.read(lambda core, _: core.queries.find(request.job, found))
        (await self._scheduler.permissions(caller, [entry.job])).require(entry.job, "update")
        updates.check_request(request)
        verdicts: _Verdicts = {}
        attempt = partial(_attempt, entry, request, caller, verdicts)
        # A job may start, or an array make a member, while the scheduler is being asked.
        for _ in range(_TRIES):
            outcome = await self._shell.write(attempt)
            if isinstance(outcome, _Response):
                return outcome
            given = await self._scheduler.admit_changes(
                [each.demand for each in outcome], may_delay=caller.role is Role.ADMIN
            )
            for revision, verdict in zip(outcome, given, strict=True):
                verdicts[revision.premises] = verdicts[revision.terms] = verdict
        message = f"job {entry.job.name} keeps changing, so it has not been updated: try again"
        raise GangerError(Reason.WRONG_STATE, message)


def _attempt(
    entry: ListedJob,
    request: jobs_pb2.UpdateJobRequest,
    caller: Identity,
    verdicts: _Verdicts,
    core: JobsCore,
    now: float,
) -> jobs_pb2.UpdateJobResponse | list[updates.Revision]:
    """Make the change, or else say what the scheduler has yet to judge."""
    if (earlier := core.replies.recall(caller, _METHOD, request, _Response)) is not None:
        return earlier
    jobs = _jobs(core, entry, now)
    revisions = updates.plan(jobs, request, caller, now)
    for each in revisions[1:]:
        # Members of a busy array come and go faster than the scheduler answers.
        if each.terms in verdicts:
            verdicts.setdefault(each.premises, verdicts[each.terms])
    if unjudged := [each for each in revisions if each.premises not in verdicts]:
        return unjudged
    for job, revision in zip(jobs, revisions, strict=True):
        updates.check_verdict(job, revision, verdicts[revision.premises], now)

    def act() -> jobs_pb2.UpdateJobResponse:
        warnings: dict[str, None] = {}
        for each in revisions:
            said = updates.apply(core.registry, each, verdicts[each.premises], caller.user, now)
            warnings.update(dict.fromkeys(said))
        if revisions[0].moves and (staying := sum(each.has_room for each in revisions)):
            warnings[f"its members that run stay in their queue: {staying:,}"] = None
        name = entry.job.name
        return _Response(job=jobs[0].describe(), warnings=[f"job {name}: {w}" for w in warnings])

    return core.replies.once(caller, _METHOD, request, _Response, now, act)


def _jobs(core: JobsCore, entry: ListedJob, now: float) -> list[Job]:
    """The job, and its unfinished members if it is an array."""
    require_unfinished(entry.job, "be updated")
    if (job := core.arrays.in_memory(entry, now)) is None:
        message = f"job {entry.job.name} has ended, so it cannot be updated"
        raise GangerError(Reason.WRONG_STATE, message)
    require_unfinished(job.view, "be updated")
    return [job, *(member for member in core.arrays.members(job.view) if not member.over)]
