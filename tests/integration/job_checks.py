"""What the tests of jobs ask of a cluster again and again."""

import shlex

from ganger.jobs.status import state_name
from tests.cluster import until

FOREVER = "exec sleep 600"


def wait_for(path):
    """A shell script that ends once the test has made this file."""
    return f"until [ -e {shlex.quote(str(path))} ]; do sleep 0.05; done"


def by_index(first, others):
    """A shell script that differs for replica 0."""
    return f"case $GANGER_REPLICA in *-0) {first};; *) {others};; esac"


def submit(cluster, manifest, **options):
    return cluster.client.submit(manifest, **options).jobs[0]


def settled(cluster, job):
    """The job with its replicas, once it is over and has no process or grant left."""
    return list(cluster.client.watch(job, replicas=True))[-1]


def active(cluster, job, count):
    return cluster.until_job(job, lambda found: count_active(found) == count, f"{count} to run")


def count_active(job):
    return sum(counts.active for counts in job.replica_statuses.values())


def conditions(job):
    return {condition.type: condition.status for condition in job.conditions}


def attempts(job):
    """By the replica's name less the job's."""
    return {each.name.removeprefix(f"{job.name}-"): each.attempts for each in job.replicas}


def starts(job):
    return {replica: len(runs) for replica, runs in attempts(job).items()}


def outcome(job):
    return state_name(job), job.retries


def log(cluster, job, replica, attempt=None):
    return b"".join(cluster.client.read_log(job, replica, attempt)).decode()


def printed_pid(cluster, job, replica):
    """The process id that a replica's script begins by printing."""
    return int(until(lambda: log(cluster, job, replica), f"{replica} to print").split()[0])


def rooms(cluster):
    return [tenant for node in cluster.client.list_nodes() for tenant in node.tenants]
