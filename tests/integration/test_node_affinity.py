"""Node affinity and another scheduler's words, through the real services."""

import json

import pytest

from ganger.v1 import job_pb2
from tests.cluster import LocalCluster, until
from tests.jobs.manifests.builders import manifest
from tests.jobs.manifests.test_node_affinity import REQUIRED, rule, term


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    size = {"vcores": 2, "memory": 1024, "gpu": 1}
    own = LocalCluster(tmp_path_factory.mktemp("affinity"), nodes=1, resources=size).start()
    yield own
    own.stop()


def test_a_job_waits_through_restarts_until_a_label_changes(cluster, tmp_path):
    terms = [term(rule("health", "NotIn", "bad")), term(rule("cores", "Gt", "8"))]
    pod = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}
    document = manifest(counts={"Worker": 1}, pod=pod, command=["printenv", "CUDA_VISIBLE_DEVICES"])
    template = document["spec"]["tfReplicaSpecs"]["Worker"]["template"]
    template["metadata"] = {"annotations": {"gpu-fraction": "0.5"}}
    (path := tmp_path / "job.json").write_text(json.dumps(document))
    cluster.ganger("nodes", "label", "node-0", "health=bad", "cores=8")
    unmet = "not meeting health NotIn bad, cores Gt 8"

    def dry_run():
        done = cluster.ganger("submit", "--dry-run", path, expect=None)
        return " ".join((done.stdout + done.stderr).split())

    until(lambda: unmet in dry_run(), "a dry run to name the rules")
    [job] = cluster.client.submit(document).jobs
    cluster.restart("jobs")
    cluster.restart("scheduler")
    until(lambda: unmet in cluster.client.explain(job).message, "the job to name the rules")
    cluster.ganger("nodes", "label", "node-0", "cores=16")
    assert cluster.client.wait(job).state == job_pb2.JOB_STATE_SUCCEEDED
    assert cluster.log(job).strip() == "0"
