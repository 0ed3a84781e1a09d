"""Jobs that were unfinished in a backup, and may have run between it and its restore."""

from ganger.v1 import task_pb2
from ganger_jobs.reconciler.model.job import Job

DOUBT_SECONDS = 3600
"""By then the agents have told what they still run, or their nodes are lost."""
WHY_HELD = (
    "suspended because the cluster was restored from a backup, and this job may have run or "
    "finished since that was taken; resume it if it has not"
)


def has_vanished_task(job: Job) -> bool:
    """An agent forgets a task once the cluster has stored its end, so this one may be done."""
    return any(replica.status.outcome == task_pb2.TASK_OUTCOME_LOST for replica in job.ended)


def in_doubt(job: Job, now: float) -> bool:
    """The doubt is timed from the first look at the job, however long after the restore that is."""
    progress = job.progress
    if progress.doubt_time == 0:
        progress.doubt_time = now + DOUBT_SECONDS
    if progress.doubt_time is not None and (job.suspended or now >= progress.doubt_time):
        progress.doubt_time = None
    return progress.doubt_time is not None
