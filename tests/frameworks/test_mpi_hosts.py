"""MPI on hosts with networks of their own, none of which knows another's name."""

import json
import re

import pytest

from tests.cluster import until
from tests.system.hosts import needs_namespaces
from tests.system.mpi import LIBRARIES, TRAINER, mpi_job
from tests.system.test_many_hosts import documented, hosts, shell  # noqa: F401

pytestmark = [needs_namespaces, pytest.mark.timeout(600)]
LOOKUP = "getent hosts $GANGER_JOB-worker-0 $GANGER_JOB-worker-1.$GANGER_JOB.default.svc"


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
def test_ranks_on_several_hosts_train_together(hosts, tmp_path, library):  # noqa: F811
    head = hosts.pop("head")
    [invitation] = re.findall(r"ganger1-\S+", shell(head, documented("ganger init")))
    for host in hosts.values():
        # MPICH's transport tells machines apart by this, and finds their interfaces there.
        boot = "/proc/sys/kernel/random"
        host.run(f"cat {boot}/uuid > /run/boot; mount --bind /run/boot {boot}/boot_id")
        host.run("mount -t sysfs own /sys")
        line = f"echo {invitation} | {documented('ganger agent')}"
        shell(host, f"{line} --resources vcores=3,memory=2Gi,gpu=2 --no-cgroups")
    shell(head, documented(r"ganger tokens issue \$USER"))
    until(lambda: shell(head, "ganger nodes list --json").lower().count('ready"') == 3)
    (tmp_path / "train.py").write_text(TRAINER)
    manifest = mpi_job(f"{LOOKUP}; mpirun python train.py", slots=2, gpus=2)
    (tmp_path / "job.json").write_text(json.dumps(manifest))
    run = f"cd {tmp_path}; timeout 60 ganger run {' '.join(library.flags)}"
    for arguments in ("--replicas 2 --gpus 2 -- mpirun python train.py", "job.json"):
        ranks = library.ranks(output := shell(head, f"{run} {arguments}"))
        machines = [rank["host"] for rank in ranks]
        assert machines[0] == machines[1] != machines[2] == machines[3]
        assert [rank["env"]["CUDA_VISIBLE_DEVICES"] for rank in ranks] == ["0,1"] * 4
    addresses = [f"192.0.2.{int(name[-1]) + 1}" for name in machines[::2]]
    assert re.findall(r"(192\.0\.2\.\d) +job-", output) == addresses
