import os
import tempfile

import pytest

import ganger
from tests.cluster import LocalCluster
from tests.jobs.reconciler.manifests import manifest, replicas

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def test_another_users_task_reaches_its_files_and_no_secret():
    with tempfile.TemporaryDirectory() as home:
        secrets = "signing.key client.toml jobs.db nodes.db tokens.mark agents/node-0/agent.toml"
        script = "id -un; cat $OMPI_MCA_orte_default_hostfile; "
        script += (
            f"cd {home}; for file in {secrets}; do test -e $file -a ! -r $file || exit 1; done"
        )
        job = manifest("MPIJob", Launcher=replicas(1, script), Worker=replicas(1, "sleep 600"))
        cluster = LocalCluster(home, nodes=1).start()
        try:
            with ganger.Client(cluster.config_for("nobody")) as client:
                [job] = client.submit(job, working_directory="/").jobs
                assert ganger.succeeded(client.wait(job))
            assert cluster.log(job, replica="launcher") == "nobody\nj-worker-0 slots=1\n"
        finally:
            cluster.stop()
