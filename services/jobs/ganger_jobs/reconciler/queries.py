"""What the servicer may ask of the core. The answers are copies, so no live job leaves it."""

from collections.abc import Iterable

from ganger.errors import GangerError, Reason
from ganger.jobs.status import replica_rank
from ganger.v1 import demand_pb2, job_pb2, jobs_pb2
from ganger_jobs.reconciler.explanations import notes_on
from ganger_jobs.reconciler.lifecycle.reconcile import require_unfinished
from ganger_jobs.reconciler.model.job import Job
from ganger_jobs.reconciler.model.replica import Replica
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
        return list(notes_on(job, now)) if job else []

    def events(self, entry: ListedJob, start: int, size: int) -> jobs_pb2.ListEventsResponse | None:
        job = self._jobs.get(entry.job.uid)
        return job.events.page(start, size) if job else None

    def replica(self, entry: ListedJob, name: str) -> tuple[job_pb2.Replica, bool] | None:
        """A replica as it stands, and whether it may start again."""
        if (job := self._jobs.get(entry.job.uid)) is None:
            return None
        view = job_pb2.Replica()
        view.CopyFrom(_live_replica(job, name).view)
        return view, not job.over

    def running_task(self, entry: ListedJob, name: str) -> str:
        """The id of a replica's task. With no name, that of the first replica that runs."""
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

    def demands_on_resuming(self, entry: ListedJob, now: float) -> list[demand_pb2.Demand]:
        """What a suspended job would ask of the scheduler, for a check."""
        job = self._jobs.get(entry.job.uid)
        if job is None or not job.suspended:
            return []
        demand = new_demand(f"{job.uid}.check", job.spec, job.submitter, now)
        demand.allow_shorter_lifetime = True
        return [demand]


def _live_replica(job: Job, name: str) -> Replica:
    return job.replicas[job.spec.replicas[replica_rank(job.view.name, job.replica_names, name)]]
