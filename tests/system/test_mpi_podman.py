"""Replicas' names and the stand-in for sshd, in real containers."""

from tests.system.mpi import mpi_job
from tests.system.runtimes import image_job
from tests.system.test_podman import IMAGE, _up, cluster, home  # noqa: F401


def test_names_resolve_and_no_sshd_starts(cluster):  # noqa: F811
    script = "ME=$GANGER_JOB-worker-1; ping -c 1 $ME.default.svc 2>&1 | head -1"
    job = cluster.finish(cluster.submit(image_job(IMAGE, script, workers=2)))
    assert cluster.log(job).count("(127.0.0.1)") == 2

    worker = {"image": IMAGE, "command": ["sh", "-c", "true && /usr/sbin/sshd -D"]}
    manifest = mpi_job("ls /usr/local/bin; sleep 600", workers=1, worker=worker)
    launcher = manifest["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]
    launcher["containers"][0]["image"] = IMAGE
    launcher["terminationGracePeriodSeconds"] = 0
    job = cluster.submit(manifest)
    cluster.until_logged(job, "no sshd is started")
    cluster.until_logged(job, "scp\nssh\n")
