"""Rebuilds the engine's state from what a service stored."""

import math
from bisect import bisect_left
from collections.abc import Iterable

from ganger_scheduler.engine.admission.demands import Demands
from ganger_scheduler.engine.inputs import Demand, Node, Request
from ganger_scheduler.engine.outputs import (
    DemandState,
    Grant,
    GrantState,
    Standing,
    Stop,
    StopCause,
    StoredClaim,
    StoredDemand,
    Verdict,
)
from ganger_scheduler.engine.preemption.claims import set_due
from ganger_scheduler.engine.state.amounts import add
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.inventory import put_node
from ganger_scheduler.engine.state.jobs import PATIENCE, Claim, Job, Part, Task
from ganger_scheduler.engine.state.nodes import Spot
from ganger_scheduler.engine.state.waitlist import Stage


def restore(
    cluster: Cluster, demands: Demands, stored: Iterable[StoredDemand], grants: Iterable[Grant]
) -> None:
    jobs: dict[Job, StoredDemand] = {}
    for each in sorted(stored, key=_order):
        queue = cluster.config.queues.get(each.verdict.queue)
        if queue and queue.is_leaf:
            jobs[_accept(cluster, demands, each)] = each
        else:
            message = f"queue {each.verdict.queue} takes no jobs any more"
            verdict = Verdict(each.demand.id, DemandState.REJECTED, message=message)
            cluster.journal.decisions.verdicts.append(verdict)
    orphans: dict[str, Job] = {}
    grants = sorted(grants, key=lambda grant: grant.id)
    for grant in grants:
        job = cluster.jobs.get(grant.demand_id) or orphans.get(grant.demand_id)
        if job is None:
            job = orphans[grant.demand_id] = _stand_in(grant)
        _adopt(cluster, job, grant)
    _hold_again(cluster, jobs)
    cluster.refile_all(orphans.values())
    for job, each in jobs.items():
        cluster.refile(job)
        if each.standing is None:
            _estimate_standing(job, each.wait_time or each.demand.create_time, grants)
        if job.reserved_at is not None:
            # Only jobs that come after those that it has seen give way to it.
            cluster.last_serial = max(cluster.last_serial, job.reserved_at)
            if any(e.line.stage is Stage.NEW and e.line.unit.size > 1 for e in job.entries):
                cluster.stir_at(job.waits_since + PATIENCE)
    cluster.reshape()


def standing_of(job: Job) -> Standing:
    return Standing(
        job.serial, job.demand.attempt, job.run_since, job.waits_since, job.waits_since_grant,
        job.reserved_at, job.missed_turn_at, job.has_run, job.starved, job.overtaken,
        [*map(_stored_claim, job.claims)], job.spared_until,
    )  # fmt: skip


def _stored_claim(claim: Claim) -> StoredClaim:
    requests = {part.shape: part.request.id for part, _ in claim.members}
    return StoredClaim(
        claim.serial,
        [(part.request.id, count) for part, count in claim.members],
        [(machine.node.name, requests[shape], gpus) for machine, shape, gpus in claim.spots],
        [task.grant.id for task in claim.victims],
        claim.ticket,
        claim.loan,
        claim.for_restart,
    )


def _order(stored: StoredDemand) -> tuple[float, float]:
    return stored.standing.serial if stored.standing else math.inf, stored.demand.create_time


def _accept(cluster: Cluster, demands: Demands, stored: StoredDemand) -> Job:
    if was := stored.standing:
        cluster.last_serial = max(cluster.last_serial, was.serial - 1)
    job = demands.accept(stored.demand, stored.verdict)
    job.started = stored.started
    if was:
        job.run_since, job.has_run, job.starved = was.run_since, was.has_run, was.starved
        job.waits_since, job.waits_since_grant = was.waits_since, was.waits_since_grant
        job.reserved_at, job.missed_turn_at = was.reserved_at, was.missed_turn_at
        job.overtaken, job.spared_until = was.overtaken, was.spared_until
    return job


def _estimate_standing(job: Job, since: float, grants: list[Grant]) -> None:
    # Only the loans that were made while it waited are its to call in.
    earlier = bisect_left(grants, since, key=lambda grant: grant.create_time)
    job.waits_since_grant = grants[earlier - 1].id if earlier else 0
    job.waits_since = job.missed_turn_at = since
    job.reserved_at = job.serial


def _hold_again(cluster: Cluster, jobs: dict[Job, StoredDemand]) -> None:
    """Take back the claims. A claimant that has lost its own is the first to make new ones."""
    claims = [
        (claim, job)
        for job, each in jobs.items()
        if each.standing and each.standing.attempt == job.demand.attempt
        for claim in each.standing.claims
    ]
    for stored, job in sorted(claims, key=lambda each: each[0].serial):
        cluster.last_claim = max(cluster.last_claim, stored.serial - 1)
        if not _hold(cluster, job, stored):
            cluster.first_served[job] = cluster.first_served.get(job, 0) + 1
    for task in cluster.tasks.values():
        claimant = cluster.jobs.get(task.grant.stop.claimant) if task.grant.stop else None
        if claimant and jobs[claimant].standing is None:
            cluster.first_served[claimant] = cluster.first_served.get(claimant, 0) + 1


def _hold(cluster: Cluster, job: Job, stored: StoredClaim) -> bool:
    parts = {part.request.id: part for part in job.parts}
    if not all(name in parts for name, _ in stored.members):
        return False
    if not all(node in cluster.machines for node, *_ in stored.spots):
        return False
    members = [(parts[name], count) for name, count in stored.members]
    unit = cluster.catalogue.unit(tuple((part.shape, count) for part, count in members))
    spots = [Spot(cluster.machines[node], parts[r].shape, gpus) for node, r, gpus in stored.spots]
    claim = Claim(job, unit, members, spots, stored.ticket, stored.loan, stored.for_restart)
    for task in filter(None, map(cluster.tasks.get, stored.victims)):
        if task in cluster.reprieved:
            del cluster.reprieved[task]
            cluster.doom(task, True)
            claim.marked[task] = None
        if task.leaving:
            task.claim, claim.victims[task] = claim, None
    cluster.hold(claim)
    set_due(cluster, claim)
    return True


def _stand_in(grant: Grant) -> Job:
    """A job for grants that outlived their demand."""
    demand = Demand(grant.demand_id, (), grant.create_time, user=grant.user)
    job = Job(demand, Verdict(demand.id, DemandState.ACCEPTED, grant.queue), 0)
    job.gone = True
    return job


def _adopt(cluster: Cluster, job: Job, grant: Grant) -> None:
    if grant.node not in cluster.machines:
        put_node(cluster, Node(grant.node, {}, schedulable=False))
    machine = cluster.machines[grant.node]
    part = _part_of(job, grant)
    wanted = part is not None
    if part is None:
        request = Request(grant.request_id, 0, grant.resources, grant.ports)
        part = Part(request, cluster.catalogue.shape(request, ""), 0, 0)
    task = Task(grant, job, part, Spot(machine, part.shape, grant.gpus))
    if wanted:
        part.tasks[grant.index] = task
    if grant.state is GrantState.REVOKED:
        job.stopping += 1
        task.revoked = task.leaving = True
        machine.leaving[task] = None
    else:
        if not job.is_running:
            job.run_since = grant.run_since or job.run_since or grant.create_time
        part.live += 1
    job.started = True
    cluster.last_grant_id = max(cluster.last_grant_id, grant.id)
    cluster.tasks[grant.id] = task
    job.tasks[task] = machine.tasks[task] = machine.pool.changed[machine] = None
    add(job.held, task.shape.ask)
    machine.room.take(task.shape, task.gpus)
    cluster.book([task])
    if not wanted:
        cluster.revoke(task, Stop(StopCause.OWNER, "it is no longer needed"))
    elif grant.state is GrantState.MARKED:
        cluster.reprieved[task] = None


def _part_of(job: Job, grant: Grant) -> Part | None:
    """The part whose slot a grant fills, unless the demand has moved on."""
    for part in job.parts:
        if (
            part.request.id == grant.request_id
            and grant.attempt == job.demand.attempt
            and grant.index < part.request.count
            and grant.index not in part.done
            and grant.index not in part.tasks
            and part.shape.resources == grant.resources
        ):
            return part
    return None
