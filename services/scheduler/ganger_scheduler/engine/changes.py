"""Whether accepted work may have another priority, queue or time limit. Changes nothing."""

import math
from dataclasses import replace

from ganger.errors import GangerError, Reason
from ganger.units import format_duration
from ganger_scheduler.engine.admission.checks import Admitter, check_time_limit, refusal_of
from ganger_scheduler.engine.inputs import Demand
from ganger_scheduler.engine.outputs import Verdict
from ganger_scheduler.engine.reservations.gang_start import forecast
from ganger_scheduler.engine.reservations.holders import Reservations
from ganger_scheduler.engine.resources.shapes import PlacementUnit
from ganger_scheduler.engine.state.cluster import ClusterState
from ganger_scheduler.engine.state.jobs import Job


def check_change(
    cluster: ClusterState, admitter: Admitter, demand: Demand, *, moves: bool, may_delay: bool
) -> Verdict:
    job = cluster.jobs.get(demand.id)
    if job is None or moves:
        # Work that asks for no room now is counted when it does.
        return admitter.judge(demand, counted=job is not None)
    old, priority, warnings = job.demand, job.priority, []
    try:
        if demand.priority != old.priority:
            priority = admitter.readmit(job, demand)
            if demand.priority is not None and priority < demand.priority:
                most = f"{priority}, the most that {job.queue} allows"
                warnings.append(f"priority {demand.priority} is cut to {most}")
        if demand.time_limit is not None and demand.time_limit != old.time_limit:
            end = job.run_since + demand.time_limit + demand.scheduling.grace_seconds
            if old.time_limit is None or demand.time_limit > old.time_limit:
                admitter.readmit(job, replace(demand, priority=None))
                leaf = cluster.config.queues[job.queue]
                check_time_limit(leaf, replace(demand, allow_shorter_lifetime=False))
            if job.is_running and end > job.end_time() and not may_delay:
                _require_no_delay(cluster, job, end)
    except GangerError as error:
        return refusal_of(demand, error)
    return replace(job.verdict, priority=priority, warnings=tuple(warnings))


def _require_no_delay(cluster: ClusterState, job: Job, end: float) -> None:
    """Otherwise a short limit would get any job in front of a gang, to be extended at once."""
    for wait_class, gang in Reservations(cluster).holders().items():
        # A job that ran before the gang came could have had the longer limit from the start.
        if gang is job or job.run_since < gang.waits_since:
            continue
        start = forecast(cluster, gang, wait_class.unit)
        if start and start.time < min(end, _start_beside(cluster, gang, wait_class.unit, job)):
            most = math.floor(start.time - job.run_since - job.demand.scheduling.grace_seconds)
            most = max(most, math.floor(job.demand.time_limit or 1))
            raise GangerError(
                Reason.NOT_ADMITTED,
                f"it started in front of {gang.user}'s job {gang.name}, for which its room is "
                f"reserved in {format_duration(round(start.time - cluster.now))}: its time limit "
                f"can be at most {format_duration(most)}, unless a cluster admin extends it",
            )


def _start_beside(cluster: ClusterState, gang: Job, unit: PlacementUnit, job: Job) -> float:
    """When the gang would start if the job never ended."""
    timed = {partition: partition.timed for partition in cluster.partitions.values()}
    try:
        for partition, ends in timed.items():
            partition.timed = [each for each in ends if each[2].job is not job]
        start = forecast(cluster, gang, unit)
    finally:
        for partition, ends in timed.items():
            partition.timed = ends
    return start.time if start else math.inf
