"""Run under local-kubernetes.sh --with-kubelet."""

import hashlib
import os

from tests.system.kubernetes.cases import _up, cluster, job  # noqa: F401


def test_each_pod_gets_a_copy_of_its_own(cluster, tmp_path):  # noqa: F811
    (long := tmp_path / ("é" * 80)).mkdir()
    (long / "data").write_bytes(data := os.urandom(3 * 2**20 + 1))
    (tmp_path / "link").symlink_to(long / "data")
    (tmp_path / "empty").mkdir()
    script = "#!/bin/sh\nls -A | wc -l; sha256sum link; stat -c %u run.sh; touch empty/new made\n"
    (tmp_path / "run.sh").write_text(script + '[ "$GANGER_ATTEMPT" = 1 ]\n')
    (tmp_path / "run.sh").chmod(0o755)
    manifest = job(command=["./run.sh"], securityContext={"runAsUser": 1234})
    manifest["spec"]["jaxReplicaSpecs"]["Worker"]["restartPolicy"] = "OnFailure"
    ended = cluster.finish(cluster.submit(manifest, workdir=tmp_path))
    expected = f"4\n{hashlib.sha256(data).hexdigest()}  link\n1234\n"
    assert cluster.attempt_log(ended, 0) == expected
    again = cluster.attempt_log(ended, 1)
    assert "starts without what attempt 0 wrote" in again and expected in again
