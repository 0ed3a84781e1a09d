"""Run by tests/frameworks/test_day_arrays.py, under local-kubernetes.sh --with-kubelet."""

from tests.system.kubernetes.cases import IMAGE, _up, cluster  # noqa: F401
from tests.system.test_day_arrays import check_sweep


def test_each_pod_has_its_members_variables(cluster):  # noqa: F811
    check_sweep(cluster, IMAGE)
