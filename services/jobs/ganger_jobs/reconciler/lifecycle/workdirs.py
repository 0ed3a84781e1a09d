"""Names a task's copy of its job's snapshot, and says so if an earlier attempt had another."""

from ganger.runtimes import Runtime
from ganger.v1 import task_pb2
from ganger_jobs.reconciler.model.job import Job
from ganger_jobs.reconciler.model.replica import Replica


def give_workdir(job: Job, replica: Replica, task: task_pb2.Task, now: float) -> None:
    """Call it before the attempt is begun."""
    # mpirun has every rank start at the path that it was itself started in.
    shared = job.framework.commander is not None
    task.workdir.name = f"job-{job.uid}" if shared else f"job-{job.uid}-{replica.rank}"
    task.workdir.snapshot_id = job.spec.snapshot
    ran = (each for each in reversed(replica.view.attempts) if each.status.HasField("start_time"))
    if (last := next(ran, None)) is None:
        return
    if job.spec.runtime is Runtime.KUBERNETES:
        where = "each pod has a copy of its own"
    elif last.status.node != replica.stored.node:
        where = f"that is still on {last.status.node}"
    else:
        return
    task.workdir.notice = (
        f"{replica.name} starts without what attempt {last.number} wrote in its working directory: "
        f"{where}. To resume anywhere, save checkpoints to shared storage"
    )
    job.events.add(now, "WorkdirLeft", task.workdir.notice, replica.name)
