"""An array's members in pods."""

import subprocess
import sys

import pytest

from tests.cluster import REPOSITORY
from tests.system.test_kubernetes import HERE


@pytest.mark.timeout(300)
def test_an_array_of_pods():
    cases = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", HERE / "array_cases.py"]
    command = [HERE / "local-kubernetes.sh", "--with-kubelet", "--", *cases]
    done = subprocess.run(command, cwd=REPOSITORY, stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 0, "see the captured output"
