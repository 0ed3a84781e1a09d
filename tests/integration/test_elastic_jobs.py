"""Elastic jobs under the real scheduler."""

from tests.cluster import until
from tests.jobs.reconciler.manifests import manifest, replicas


def test_a_job_that_loses_worker_0s_node_goes_on_with_one_worker(start_cluster):
    cluster = start_cluster()
    spec = {"elasticPolicy": {"minReplicas": 1, "maxReplicas": 2}}
    workers = replicas(2, "exec sleep 600", gpus=4)
    [job] = cluster.client.submit(manifest("PyTorchJob", spec=spec, Worker=workers)).jobs

    def tenants():
        found = cluster.client.get(job)
        active = found.replica_statuses["Worker"].active
        latest = [each.attempts[-1].status for each in found.replicas if each.attempts]
        return active, [each.node for each in latest if not each.HasField("end_time")]

    until(lambda: tenants()[0] == 2, "both workers to run")
    first, second = tenants()[1]
    later = cluster.submit_command("sleep", 600, resources={"gpu": 4})
    cluster.ganger("nodes", "drain", first, "--deadline=0")
    until(lambda: len(cluster.client.get(job).replicas[0].attempts) == 2, "worker 0 to restart")
    until(lambda: tenants() == (1, [second]), "worker 0 to run alone")
    assert not cluster.client.get(later).replicas[0].attempts
    cluster.client.cancel(later)
    cluster.client.undrain_nodes([first])
    until(lambda: tenants() == (2, [second, first]), "worker 1 to come back")
    assert cluster.client.get(job).retries == 0
