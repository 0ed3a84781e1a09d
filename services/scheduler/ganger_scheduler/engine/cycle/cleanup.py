"""Drops what was kept for shapes, users, resources, partitions and jobs that have gone.

Users choose all of these, so none may stay for good. A sweep comes once as much has been added as
the last one left, which keeps its cost for each job constant.
"""

from ganger_scheduler.engine.admission.demands import Demands
from ganger_scheduler.engine.state.accounts import Account, Usage
from ganger_scheduler.engine.state.amounts import Tally
from ganger_scheduler.engine.state.cluster import Cluster

SLACK, SLACK_PER_NODE = 2000, 10
"""In units of `weight_of`. With more nodes, what is known of a shape costs more to work out."""


class Tidier:
    def __init__(self, cluster: Cluster, demands: Demands) -> None:
        self._cluster = cluster
        self._demands = demands
        self._due = SLACK

    def tidy(self) -> None:
        """Call between events, when no pass is under way."""
        cluster = self._cluster
        if self._weight() >= self._due + SLACK_PER_NODE * len(cluster.machines):
            self._sweep()
            accounts = len(cluster.pools) * len(cluster.config.queues)
            looked_at = len(cluster.jobs) + len(cluster.tasks) + accounts
            self._due = self._weight() + cluster.catalogue.weight + looked_at + SLACK

    def _weight(self) -> int:
        return self._cluster.catalogue.weight + self._demands.gate.weight + self._cluster.epoch

    def _sweep(self) -> None:
        cluster = self._cluster
        running = (task.job for task in cluster.tasks.values())
        jobs = {*cluster.jobs.values(), *running, *cluster.to_refile}
        shapes = {part.shape for job in jobs for part in job.parts}
        shapes.update(task.shape for task in cluster.tasks.values())
        units = {line.unit for line in cluster.waitlist.lines.values()}
        cluster.catalogue.keep(shapes, units | {claim.unit for claim in cluster.claims})
        self._demands.gate.forget()
        partitions = {"", *cluster.config.non_exclusive, *(shape.partition for shape in shapes)}
        users = {job.user for job in jobs}
        for name, pool in list(cluster.pools.items()):
            if not pool.machines and name not in partitions:
                del cluster.pools[name]
                continue
            pool.keep(shapes)
            _trim(pool.size)
            for account in pool.accounts.values():
                _tidy_account(account, users)
        cluster.active_for = +cluster.active_for


def _tidy_account(account: Account, users: set[str]) -> None:
    for user in account.users.keys() - users:
        del account.users[user]
    own: list[Usage] = [account, account.coordinators, account.guests, account.away]
    for usage in (*own, *account.users.values()):
        _trim(usage.used, usage.shift)
    _trim(account.guarantee, account.maximum, account.ledger.total)


def _trim(*tallies: Tally) -> None:
    """A tally gains every name that it is asked for."""
    for tally in tallies:
        for name in [name for name, amount in tally.items() if not amount]:
            del tally[name]
