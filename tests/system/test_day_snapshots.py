"""A folder that is sent with a job reaches podman's containers."""

import ganger
from tests.system.runtimes import image_job
from tests.system.test_podman import IMAGE, _up, cluster, home  # noqa: F401


def test_a_container_runs_in_its_users_copy(cluster, tmp_path):  # noqa: F811
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/run.sh").write_text("#!/bin/sh\npwd; stat -c %u . run.sh; echo made > new\n")
    (tmp_path / "sub/run.sh").chmod(0o755)
    (tmp_path / "sub/link").symlink_to("run.sh")
    manifest = image_job(IMAGE, command=["./link"], workingDir="sub")
    with ganger.Client(cluster.config_for("nobody")) as client:
        job = cluster.finish(client.submit(manifest, workdir=tmp_path).jobs[0])
    assert cluster.log(job).split() == ["/ganger/workdir/sub", "65534", "65534"]
    cluster.ganger("cp", f"{job.name}:new", tmp_path / "fetched")
    assert (tmp_path / "fetched").read_text() == "made\n"
