"""An example of a job ordering: the shortest time limit goes first."""

import math

from ganger_scheduler.engine.state.policies import JobOrdering


class ShortestFirst(JobOrdering):
    def key(self, job, leaf):
        return (job.demand.time_limit or math.inf,)
