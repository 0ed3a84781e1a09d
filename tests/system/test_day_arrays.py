"""An array's members in podman's containers."""

from tests.system.runtimes import image_job
from tests.system.test_podman import IMAGE, _up, cluster, home  # noqa: F401


def check_sweep(cluster, image):  # noqa: F811
    manifest = image_job(image, 'echo "$(GANGER_ARRAY_INDEX) $NOTE"')
    manifest["metadata"]["annotations"] = {"ganger/parameters": 'NOTE\n0.10\n"a, $(b)"\n'}
    array = cluster.finish(cluster.submit(manifest))
    assert cluster.log(array) == "0 0.10\n1 a, $(b)\n"


def test_each_container_has_its_members_variables(cluster):  # noqa: F811
    check_sweep(cluster, IMAGE)
