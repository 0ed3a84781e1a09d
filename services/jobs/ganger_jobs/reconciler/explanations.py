"""Why a job waits, where the reason is this service's own, and what it adds to the scheduler's."""

import math
from collections.abc import Iterator

from ganger.units import format_duration
from ganger.v1 import grant_pb2, job_pb2, task_pb2
from ganger.v1.demand_pb2 import Explanation
from ganger_jobs.reconciler.model.job import Job
from ganger_jobs.reconciler.model.replica import End, Replica

_INTERRUPTIONS = {
    grant_pb2.STOP_CAUSE_PREEMPTED: "was evicted",
    grant_pb2.STOP_CAUSE_NODE_SHRUNK: "was evicted",
    grant_pb2.STOP_CAUSE_NODE_LOST: "lost its node",
}
_HAS_ROOM = Explanation(
    reason="STARTING", message="it has its room, and is starting", outlook="at any moment"
)


def explain_end(job: job_pb2.Job) -> Explanation:
    last = job.conditions[-1]
    return Explanation(message=f"it has {last.type.lower()}: {last.message}")


def explain(job: Job, now: float) -> Explanation | None:
    """Why the job waits, or None if it waits for room, which the scheduler explains."""
    ending = (each for each in (job.predecessor or job).live if each.running or not each.wanted)
    if held := next((each for each in ending if each.status.message), None):
        return Explanation(
            reason="STOPPING",
            message=f"{held.name} has not ended yet: {held.status.message}",
            remedy=f"mend that on node {held.stored.node}, unless it passes by itself",
            outlook="unknown until it has ended",
        )
    if job.over:
        saving = job.view.state == job_pb2.JOB_STATE_SUCCEEDED and any(not r.done for r in job.live)
        return _finishing(job) if saving and job.view.finishing else explain_end(job.view)
    if job.suspended:
        return Explanation(
            reason="SUSPENDED",
            message=f"it was {job.view.conditions[-1].message}",
            remedy=f"ganger resume {_name(job)}",
            outlook="not until it is resumed",
        )
    if job.predecessor is not None:
        return Explanation(
            reason="STOPPING",
            message="the job that had its name is being stopped, and may still be saving its work",
            remedy="wait for that one's grace period, or for its node to count as lost",
            outlook="unknown until it has stopped",
        )
    if job.progress.readmit_time is not None:
        return Explanation(
            reason="NOT_ADMITTED",
            message=f"the scheduler does not take it now: {job.progress.refusal}",
            remedy="wait for that to pass; it keeps trying",
            outlook="unknown until its queue takes it",
        )
    if job.halted:
        last = next(iter(job.live_members or job.live))
        return Explanation(
            reason="STOPPING",
            message=f"its replicas are being stopped, and {last.name} on {last.stored.node} "
            "has not ended yet",
            remedy="wait for its grace period, or for its node to count as lost",
            outlook="unknown until they have stopped",
        )
    if job.backing_off:
        return _backing_off(job, now)
    if job.unplaced:
        return None
    if held := next((each for each in job.live if each.status.message), None):
        return Explanation(
            reason="STARTING",
            message=f"{held.name}: {held.status.message}",
            remedy=f"mend that on node {held.stored.node}, unless it passes by itself",
            outlook="unknown: it has its room, and its node is trying to start it",
        )
    if len(job.started) < len(job.replicas) and not _waits_for_a_step(job):
        return _HAS_ROOM
    return Explanation(message=f"it is running on {_nodes(job)}" if job.live else "it is running")


def _waits_for_a_step(job: Job) -> bool:
    """Whether some replicas run, and others are not to start before those have succeeded."""
    waiting = (next(iter(each)).id for each in job.startable.values() if each)
    return bool(job.active_leaders) and any(map(job.framework.follows, waiting))


def completed(found: Explanation, notes: list[str]) -> Explanation:
    """The answer as it is given. `found` may be the scheduler's."""
    # The scheduler has nothing to say once its grants are on their way here.
    answer = Explanation(notes=notes)
    answer.MergeFrom(found if found.message else _HAS_ROOM)
    if answer.reason and not answer.outlook:
        answer.outlook = "unknown until that is over"
    return answer


def notes_on(job: Job, now: float) -> Iterator[str]:
    """What has set a job back, and what is about to."""
    if job.over or job.suspended or job.view.held:
        return
    idle = (each for each in job.replicas.values() if each.view.attempts and not each.done)
    if interrupted := next(filter(_was_interrupted, idle), None):
        status = interrupted.status
        what = _INTERRUPTIONS.get(status.stop.cause, "was interrupted")
        ended = status.end_time if status.HasField("end_time") else now
        ago = f" {_span(now - ended)} ago" if now - ended >= 1 else ""
        cause = status.stop.message or status.message
        note = f"{interrupted.name} {what}{ago}, which costs no retry"
        yield f"{note}: {cause}" if cause else note
    for replica in job.live:
        if (grant := replica.grant) and grant.state == grant_pb2.GRANT_STATE_MARKED:
            when = f"in {_span(grant.stop.kill_time - now)}"
            yield f"{replica.name} is to be evicted {when}: {grant.stop.message}"
            break
        if grant and grant.stop.cause in _INTERRUPTIONS:
            yield f"{replica.name} is being evicted, which costs no retry: {grant.stop.message}"
            break
    if (deadline := job.spec.run_policy.active_deadline_seconds) is not None:
        left = _span(job.view.start_time + deadline - now)
        yield f"its activeDeadlineSeconds ends it in {left}, and waiting counts"
    limit, since = job.spec.time_limit_seconds, job.progress.run_time
    if limit is not None and since is not None and job.has_minimum:
        what = "queues it again" if job.spec.resumable else "ends it"
        yield f"its time limit {what} in {_span(since + limit - now)}"


def _finishing(job: Job) -> Explanation:
    last = next(each for each in job.live if not each.done)
    return Explanation(
        reason="STOPPING",
        message=f"it has succeeded, and {last.name} on {last.stored.node} has yet to end",
        remedy=f"wait while it saves its work, or `ganger cancel {_name(job)}` to stop it",
        outlook="unknown until it has ended",
    )


def _backing_off(job: Job, now: float) -> Explanation:
    replica = min(job.backing_off, key=lambda each: (each.stored.retry_time, each.rank))
    retry_time = replica.stored.retry_time or now
    failures = (each for each in job.backing_off if _ended(each) and each.end is End.FAILED)
    first = min(failures, key=Replica.end_order, default=None)
    cause = first.describe_end() if first else "a replica failed"
    return Explanation(
        reason="BACKING_OFF",
        message=f"{cause}, and it pauses before retry {job.view.retries}",
        remedy=f"wait, and see `ganger logs {_name(job)}` for why it failed",
        start_time=retry_time,
        outlook=f"in {_span(retry_time - now)}",
    )


def _ended(replica: Replica) -> bool:
    return bool(replica.view.attempts) and replica.status.state == task_pb2.TASK_STATE_ENDED


def _was_interrupted(replica: Replica) -> bool:
    return _ended(replica) and replica.end is End.INTERRUPTED


def _name(job: Job) -> str:
    view = job.view
    return view.name if view.namespace == "default" else f"{view.namespace}/{view.name}"


def _nodes(job: Job) -> str:
    nodes = list(dict.fromkeys(replica.stored.node for replica in job.live))
    return ", ".join(nodes) if len(nodes) <= 3 else f"{len(nodes):,} nodes"


def _span(seconds: float) -> str:
    return format_duration(math.ceil(max(seconds, 0)))
