"""Kubeflow's conditions: one entry for each type, with the one that changed last at the end."""

from enum import StrEnum

from ganger.v1 import job_pb2


class Condition(StrEnum):
    CREATED = "Created"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


_REMOVES = {
    Condition.RUNNING: Condition.RESTARTING,
    Condition.RESTARTING: Condition.RUNNING,
    Condition.SUSPENDED: Condition.RESTARTING,
    Condition.SUCCEEDED: Condition.RESTARTING,
    Condition.FAILED: Condition.RESTARTING,
}
_ENDS_RUNNING = (Condition.SUSPENDED, Condition.SUCCEEDED, Condition.FAILED)


def holds(job: job_pb2.Job, condition: Condition) -> bool:
    for entry in job.conditions:
        if entry.type == condition:
            return entry.status
    return False


def set_condition(
    job: job_pb2.Job,
    condition: Condition,
    message: str,
    now: float,
    *,
    status: bool = True,
    reason: str = "",
) -> bool:
    """Return whether it changed. Only Suspended is ever set False, by resuming."""
    if holds(job, condition) == status:
        return False
    for position in reversed(range(len(job.conditions))):
        entry = job.conditions[position]
        if entry.type in (condition, _REMOVES.get(condition)):
            del job.conditions[position]
        elif entry.type == Condition.RUNNING and entry.status and condition in _ENDS_RUNNING:
            entry.status = False
            entry.update_time = entry.transition_time = now
    job.conditions.add(
        type=condition,
        status=status,
        reason=job.kind + (reason or condition),
        message=message,
        update_time=now,
        transition_time=now,
    )
    return True
