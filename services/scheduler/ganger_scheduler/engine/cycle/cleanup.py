"""Drops what was kept for shapes, users, resources, partitions and jobs that have gone.

Users choose all of these, so none may stay for good. A sweep comes once as much has been added as
the last one left, which keeps its cost for each job constant.
"""

from ganger_scheduler.engine.admission.demands import DemandChanges
from ganger_scheduler.engine.resources.amounts import Tally
from ganger_scheduler.engine.state.accounts import Account, Usage
from ganger_scheduler.engine.state.cluster import ClusterState

SLACK, SLACK_PER_NODE = 2000, 10
"""In units of `weight_of`. With more nodes, what is known of a shape costs more to work out."""


class Cleanup:
    """Sweeps the engine's state now and then for entries that no job needs."""

    def __init__(self, cluster: ClusterState, demands: DemandChanges) -> None:
        self._cluster = cluster
        self._demands = demands
        self._due = SLACK

    def run(self) -> None:
        """Call between events, when no pass is under way."""
        cluster = self._cluster
        if self._weight() >= self._due + SLACK_PER_NODE * len(cluster.nodes):
            self._sweep()
            accounts = len(cluster.partitions) * len(cluster.config.queues)
            looked_at = len(cluster.jobs) + len(cluster.tasks) + accounts
            self._due = self._weight() + cluster.catalogue.weight + looked_at + SLACK

    def _weight(self) -> int:
        return self._cluster.catalogue.weight + self._demands.admitter.weight + self._cluster.epoch

    def _sweep(self) -> None:
        cluster = self._cluster
        running = (task.job for task in cluster.tasks.values())
        jobs = {*cluster.jobs.values(), *running, *cluster.pending.to_requeue}
        shapes = {group.shape for job in jobs for group in job.slot_groups}
        shapes.update(task.shape for task in cluster.tasks.values())
        units = {wait_class.unit for wait_class in cluster.waitlist.wait_classes.values()}
        cluster.catalogue.keep(shapes, units | {claim.unit for claim in cluster.claims})
        self._demands.admitter.forget()
        names = {"", *cluster.config.non_exclusive, *(shape.partition for shape in shapes)}
        users = {job.user for job in jobs}
        for name, partition in list(cluster.partitions.items()):
            if not partition.nodes and name not in names:
                del cluster.partitions[name]
                for account in partition.accounts.values():
                    cluster.waitlist.for_limit.pop(account, None)
                continue
            partition.keep(shapes)
            _trim(partition.size)
            for account in partition.accounts.values():
                _clean_account(account, users)
        cluster.active_for = +cluster.active_for


def _clean_account(account: Account, users: set[str]) -> None:
    for user in account.users.keys() - users:
        del account.users[user]
    own: list[Usage] = [
        account,
        account.coordinators,
        account.borrowed_here,
        account.borrowed_elsewhere,
    ]
    for usage in (*own, *account.users.values()):
        _trim(usage.used, usage.pending_change)
    _trim(account.guarantee, account.maximum, account.ledger.total)


def _trim(*tallies: Tally) -> None:
    """A tally gains every name that it is asked for."""
    for tally in tallies:
        for name in [name for name, amount in tally.items() if not amount]:
            del tally[name]
