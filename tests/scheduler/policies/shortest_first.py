"""An example of a job ordering: the shortest time limit goes first."""

import math

from ganger_scheduler.engine.state.accounts import Account
from ganger_scheduler.engine.state.jobs import Job
from ganger_scheduler.engine.state.policies import JobOrdering


class ShortestFirst(JobOrdering):
    def key(self, job: Job, leaf: Account) -> tuple[float, ...]:
        return (job.demand.time_limit or math.inf,)
