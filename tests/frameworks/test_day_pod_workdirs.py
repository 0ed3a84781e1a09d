"""What pods write in their copies of snapshots outlasts them."""

import subprocess
import sys

import pytest

from tests.cluster import REPOSITORY
from tests.system.test_kubernetes import HERE


@pytest.mark.timeout(600)
def test_pods_working_directories_are_kept():
    cases = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", HERE / "workdir_cases.py"]
    command = [HERE / "local-kubernetes.sh", "--with-kubelet", "--", *cases]
    done = subprocess.run(command, cwd=REPOSITORY, stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 0, "see the captured output"
