"""`ordering: fifo`: the highest priority first, and then the oldest."""

from ganger_scheduler.engine.state.accounts import Account
from ganger_scheduler.engine.state.jobs import Job
from ganger_scheduler.engine.state.policies import JobOrdering


class Fifo(JobOrdering):
    def key(self, job: Job, leaf: Account) -> tuple[float, ...]:
        return (-job.priority,)
