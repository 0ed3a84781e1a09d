"""What the servicer may ask of the core. The answers are copies, so no live job leaves it."""

from collections.abc import Container, Iterable

from ganger.errors import GangerError, Reason
from ganger.jobs.status import replica_rank, tally
from ganger.v1 import demand_pb2, job_pb2, jobs_pb2
from ganger_jobs.model.arrays import indices_of
from ganger_jobs.reconciler.explanations import notes_on
from ganger_jobs.reconciler.lifecycle.reconcile import require_unfinished
from ganger_jobs.reconciler.model.job import Job
from ganger_jobs.reconciler.model.replica import Replica
from ganger_jobs.reconciler.model.roster import Mark
from ganger_jobs.reconciler.storage.records import ListedJob
from ganger_jobs.reconciler.storage.registry import Registry
from ganger_jobs.reconciler.streams.scheduler import new_demand


class JobQueries:
    """An answer of None means that the job has left memory, and the `Archive` has it."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._jobs = registry.jobs
        self.find = registry.find

    def not_live(self, refs: Iterable[jobs_pb2.JobRef]) -> list[jobs_pb2.JobRef]:
        """The references for which `find` needs the archive's rows."""
        return [ref for ref in refs if not self._registry.is_live(ref)]

    def with_replicas(self, entry: ListedJob) -> job_pb2.Job | None:
        job = self._jobs.get(entry.job.uid)
        return job.describe(replicas=True) if job else None

    def notes(self, entry: ListedJob, now: float) -> list[str]:
        job = self._jobs.get(entry.job.uid)
        if entry.job.HasField("array"):
            return [f"its members: {tally(entry.job.array)}"]
        return list(notes_on(job, now)) if job else []

    def events(self, entry: ListedJob, start: int, size: int) -> jobs_pb2.ListEventsResponse | None:
        job = self._jobs.get(entry.job.uid)
        return job.events.page(start, size) if job else None

    def replica(self, entry: ListedJob, name: str) -> tuple[job_pb2.Replica, bool] | None:
        """A replica as it stands, and whether it may start again."""
        _require_replicas(entry.job)
        if (job := self._jobs.get(entry.job.uid)) is None:
            return None
        view = job_pb2.Replica()
        view.CopyFrom(_live_replica(job, name).view)
        return view, not job.over

    def running_task(self, entry: ListedJob, name: str) -> str:
        """The id of a replica's task. With no name, that of the first replica that runs."""
        _require_replicas(entry.job)
        if (job := self._jobs.get(entry.job.uid)) is None:
            require_unfinished(entry.job, "run a command")
        elif name:
            replica = _live_replica(job, name)
            if not replica.running:
                raise GangerError(Reason.WRONG_STATE, f"{replica.name} is not running")
            return replica.stored.task_id
        elif running := next((each for each in job.replicas.values() if each.running), None):
            return running.stored.task_id
        raise GangerError(Reason.WRONG_STATE, f"job {entry.job.name} has no running replica")

    def unmade_members(
        self, array: job_pb2.Job, start: int, most: int, states: Container[int]
    ) -> list[ListedJob]:
        """From the position `start` on. They are all in one state."""
        rosters = self._registry.rosters
        members: list[ListedJob] = []
        roster, indices = rosters.of_array(array), indices_of(array.array.indices)
        position = start if roster else max(start, array.array.reached)
        while len(members) < most:
            position = roster.marks.find(Mark.UNMADE, position) if roster else position
            member = 0 <= position < len(indices) and rosters.unmade(array, indices[position])
            if not member or member.job.state not in states:
                break
            members.append(member)
            position += 1
        return members

    def demands_on_resuming(self, entry: ListedJob, now: float) -> list[demand_pb2.Demand]:
        """What a suspended job would ask of the scheduler, for a check."""
        job = self._jobs.get(entry.job.uid)
        if job is None or not job.suspended or job.view.HasField("member"):
            return []
        demand = new_demand(f"{job.uid}.check", job.spec, job.submitter, now)
        demand.allow_shorter_lifetime = True
        return [demand]


def _require_replicas(job: job_pb2.Job) -> None:
    if job.HasField("array"):
        first = f"{job.name}-{indices_of(job.array.indices)[0]}"
        message = f"job {job.name} is an array: name one of its members, such as {first}"
        raise GangerError(Reason.INVALID_ARGUMENT, message)
    if job.HasField("member") and not job.member.made:
        raise GangerError(Reason.WRONG_STATE, f"job {job.name} has not had its turn in its array")


def _live_replica(job: Job, name: str) -> Replica:
    return job.replicas[job.spec.replicas[replica_rank(job.view.name, job.replica_names, name)]]
