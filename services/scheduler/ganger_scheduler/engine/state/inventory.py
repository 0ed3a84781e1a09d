"""Changes to the nodes and to the queue tree, under work that is running."""

from ganger_scheduler.engine.inputs import Node
from ganger_scheduler.engine.outputs import GrantState, Stop, StopCause
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.nodes import Machine
from ganger_scheduler.queues import QueueConfig


def put_node(cluster: Cluster, node: Node) -> Machine:
    machine, pool = cluster.machines.get(node.name), cluster.pool(node.partition)
    if machine is None:
        machine = cluster.machines[node.name] = Machine(node, pool)
        pool.add(machine)
    elif machine.node == node:
        return machine
    else:
        moved = list(machine.tasks) if pool is not machine.pool else []
        if pool is not machine.pool:
            _withdraw_claims_on(cluster, machine)
        for task in moved:
            cluster.unbook(task)
        machine.pool.remove(machine)
        machine.describe(node)
        pool.add(machine)
        for task in moved:
            cluster.book([task])
    cluster.reshape()
    return machine


def remove_node(cluster: Cluster, machine: Machine) -> None:
    _withdraw_claims_on(cluster, machine)
    stop = Stop(StopCause.NODE_LOST, f"node {machine.node.name} is gone")
    tasks = list(machine.tasks)
    for task in tasks:
        cluster.end(task)
        if not task.revoked:
            removed = cluster.journal.decisions.removed
            removed[-1] = task.grant.in_state(GrantState.REVOKED, stop)
    cluster.to_refile.update(dict.fromkeys(task.job for task in tasks))
    machine.pool.remove(machine)
    machine.describe(Node(machine.node.name, {}, schedulable=False))
    del cluster.machines[machine.node.name]
    cluster.nodes_removed = True
    cluster.reshape()


def reconfigure(cluster: Cluster, config: QueueConfig) -> None:
    """Open new accounts, and enter every task and waiting job in them."""
    cluster.refile_waiting()
    for job in dict.fromkeys(claim.job for claim in cluster.claims):
        cluster.withdraw_claims(job)
    jobs = dict.fromkeys([*cluster.jobs.values(), *(task.job for task in cluster.tasks.values())])
    for job in jobs:
        job.entries.clear()
        job.active = False
    for task in cluster.tasks.values():
        cluster.unbook(task)
    cluster.configure(config)
    for task in cluster.tasks.values():
        cluster.book([task])
    cluster.refile_all(jobs)


def _withdraw_claims_on(cluster: Cluster, machine: Machine) -> None:
    if machine.pledges:
        jobs = [c.job for c in cluster.claims if any(spot.machine is machine for spot in c.spots)]
        for job in jobs:
            cluster.withdraw_claims(job)
        cluster.refile_all(jobs)
