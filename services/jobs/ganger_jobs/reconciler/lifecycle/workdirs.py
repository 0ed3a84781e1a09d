"""Names a task's copy of its job's snapshot, and the one that its last attempt left."""

from ganger.runtimes import Runtime
from ganger.snapshots.listing import IMAGE_PATH, WORKDIR
from ganger.v1 import task_pb2
from ganger_jobs.reconciler.model.job import Job
from ganger_jobs.reconciler.model.replica import Replica


def give_workdir(job: Job, replica: Replica, task: task_pb2.Task, now: float) -> None:
    """Call it before the attempt is begun."""
    in_pod = job.spec.runtime is Runtime.KUBERNETES
    # mpirun has every rank start at the path that it was itself started in.
    shared = job.framework.commander is not None and not in_pod
    task.workdir.name = f"job-{job.uid}" if shared else f"job-{job.uid}-{replica.rank}"
    task.workdir.snapshot_id = job.spec.snapshot
    ran = (each for each in reversed(replica.view.attempts) if each.status.HasField("start_time"))
    if (last := next(ran, None)) is None:
        return
    if in_pod:
        where = "that is not kept"
    elif last.status.node != replica.stored.node:
        where = f"that is still on {last.status.node}"
    else:
        return
    task.workdir.notice = (
        f"{replica.name} starts without what attempt {last.number} wrote in its working directory: "
        f"{where}. To resume anywhere, save checkpoints to shared storage"
    )
    # Of a copy that replicas share, only the first one's goes along.
    if shared and replica.id != job.framework.first:
        job.events.add(now, "WorkdirLeft", task.workdir.notice, replica.name)
        return
    earlier = task.workdir.earlier
    earlier.node, earlier.task_id = last.status.node, last.status.task_id
    if in_pod:
        earlier.path = IMAGE_PATH
        return
    start = task.containers[0].working_directory
    earlier.path = "." + "/.." * start.count("/") if start.startswith(WORKDIR) else IMAGE_PATH
    message = f"{replica.name} takes its working directory from {earlier.node}, if that answers"
    job.events.add(now, "WorkdirMoving", message, replica.name)
