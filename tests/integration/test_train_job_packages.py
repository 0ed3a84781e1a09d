"""A function from Kubeflow's SDK that asks for packages, on replicas that share a host."""

import ganger
from tests.cluster import unique
from tests.jobs.train_jobs import sdk_command, train_job

PIP = """
import os, time
os.mkdir("installing")
time.sleep(0.3)
os.rmdir("installing")
print("installed")
"""


def test_replicas_install_one_at_a_time_and_then_train_together(cluster, tmp_path):
    (tmp_path / "pip.py").write_text(PIP)  # `python -m pip` finds it first.
    meet = "open(os.environ['PET_NODE_RANK'], 'w')\nwhile not all(map(os.path.exists, '012')): pass"
    command = sdk_command(f"import os\n{meet}", before="python -m pip install x || exit 1")
    manifest = train_job(name=unique(), numNodes=3, command=command)
    [job] = cluster.client.submit(manifest, working_directory=tmp_path).jobs
    ended = cluster.client.wait(job)
    assert (ganger.succeeded(ended), ended.retries) == (True, 0), cluster.log(job)
    assert cluster.log(job, follow=True).count("installed") == 3
