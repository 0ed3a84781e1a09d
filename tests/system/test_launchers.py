"""A sample of `tests/frameworks/test_launchers.py`, and the versions that the docs name."""

import re

import pytest

from tests.cluster import REPOSITORY
from tests.frameworks.launchers import Run, train_side_by_side

pytestmark = pytest.mark.timeout(600)
CASES = {
    "lightning": [
        Run("python with_lightning.py 2 1", 2, gpus=2),
        Run("python with_lightning.py 2 2", 4, replicas=2, gpus=2),
    ],
    "accelerate": [Run("accelerate launch --multi_gpu with_accelerate.py", 2, gpus=2)] * 2,
    "deepspeed": [Run("deepspeed with_deepspeed.py --compile-nothing", 2, replicas=2, gpus=1)],
    "jax": [Run("python with_jax.py", 2, replicas=2)],
}


@pytest.mark.parametrize("case", CASES)
def test_the_ranks_train_together(cluster, tmp_path, case):
    train_side_by_side(cluster, tmp_path, *CASES[case])


def test_the_table_of_launchers_has_the_versions_that_are_run():
    pinned = (REPOSITORY / "constraints.txt").read_text().splitlines()
    page = (REPOSITORY / "docs/launchers.md").read_text()
    named = set(re.findall(r"`([\w-]+==[\d.]+)`", page))
    assert named <= set(pinned)
    packages = {"torch", "lightning", "transformers", "accelerate", "deepspeed", "jax"}
    assert {each.partition("==")[0] for each in named} >= packages
