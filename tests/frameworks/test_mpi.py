"""An unchanged mpi4py program trains with each MPI, as a command and in a manifest."""

from contextlib import ExitStack

import pytest

import ganger
from tests.cluster import unique, until
from tests.system.mpi import LIBRARIES, MPICH, TRAINER, mpi_job, output_of, places, start
from tests.system.runtimes import RuntimeCluster
from tests.system.test_agent_without_root import AS_NOBODY

pytestmark = pytest.mark.timeout(400)
TWO_EACH = ["worker-0", "worker-0", "worker-1", "worker-1"]
# Holds each job's ranks until another job's have started too.
TOGETHER = """
import glob, os, time
from mpi4py import MPI
open(f"started-{os.environ['GANGER_JOB']}", "w").close()
while len(glob.glob("started-*")) < 2:
    time.sleep(0.05)
"""


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


def form(name, library):
    """A job, and the replicas in which its ranks should run."""
    kind, count = name.split("-")
    expected = TWO_EACH[: 2 * int(count)]
    command = ["mpirun", "-np", str(len(expected)), "python", "train.py"]
    if kind == "command":
        size = {"replicas": int(count), "resources": {"vcores": 2}}
        return ganger.command_job(command, name=unique(), **size), expected
    spec = {"mpiImplementation": "MPICH"} if (kind, library) == ("v2beta1", MPICH) else {}
    return mpi_job(" ".join(command), version=kind, workers=int(count), slots=2, **spec), expected


@pytest.fixture(scope="module")
def one_host(tmp_path_factory):
    cluster = RuntimeCluster(tmp_path_factory.mktemp("one")).start("--resources=vcores=16,gpu=4")
    yield cluster
    cluster.stop()


@pytest.mark.parametrize(
    "name", [f"{kind}-{count}" for kind in ("command", "v1", "v2beta1") for count in (1, 2)]
)
def test_two_jobs_train_side_by_side(one_host, tmp_path, library, name):
    (tmp_path / "train.py").write_text(TOGETHER + TRAINER)
    jobs = [start(one_host, form(name, library)[0], tmp_path, library) for _ in range(2)]
    for job in jobs:
        assert places(library.ranks(output_of(one_host, job))) == form(name, library)[1]


@pytest.mark.parametrize(
    ("flags", "command", "expected"),
    [
        ("--cpus 2", "mpirun -np 2 python train.py", ["worker-0"] * 2),
        ("--cpus 3", "mpirun python train.py", ["worker-0"] * 3),
        ("--cpus 1", "mpirun -np 3 --map-by slot python train.py", ["worker-0"] * 3),
        ("--replicas 2 --gpus 1 --cpus 4", "bash run.sh", ["worker-0", "worker-1"]),
    ],
)
def test_ganger_run(one_host, tmp_path, library, flags, command, expected):
    (tmp_path / "train.py").write_text(TRAINER)
    (tmp_path / "run.sh").write_text("set -e\ntime mpiexec \\\n  python train.py\n")
    words = command.replace(" --map-by slot", "" if library is MPICH else " --map-by slot").split()
    done = one_host.ganger("run", *flags.split(), *library.flags, "--", *words, cwd=tmp_path)
    ranks = library.ranks(done.stdout)
    assert places(ranks) == expected
    if "--gpus" in flags:
        assert len({rank["env"]["CUDA_VISIBLE_DEVICES"] for rank in ranks} - {""}) == 2


@pytest.mark.parametrize("domain", ["", ".{name}.default.svc"])
def test_a_list_of_hosts_says_where_ranks_run(one_host, tmp_path, library, domain):
    name = unique()
    hosts = ",".join(f"{name}-worker-{n}{domain.format(name=name)}:{n + 1}" for n in range(2))
    script = f"mpirun -np 3 {'-hosts' if library is MPICH else '-H'} {hosts} python train.py"
    job = start(one_host, mpi_job(script, name=name, slots=2), tmp_path, library)
    assert places(library.ranks(output_of(one_host, job))) == TWO_EACH[1:]


def test_the_launcher_works_too(one_host, tmp_path, library):
    manifest = mpi_job("mpirun python train.py", workers=1, runLauncherAsWorker=True)
    job = start(one_host, manifest, tmp_path, library)
    assert places(library.ranks(output_of(one_host, job))) == ["launcher", "worker-0"]


def test_a_rank_that_fails_fails_the_job(one_host, tmp_path, library):
    (tmp_path / "train.py").write_text("from mpi4py import MPI\nMPI.COMM_WORLD.Abort(3)\n")
    job = start(one_host, form("command-2", library)[0], tmp_path, library)
    assert not ganger.succeeded(one_host.client.wait(job, timeout=120))
    until(lambda: not any(node.tenants for node in one_host.client.list_nodes()))


@pytest.mark.parametrize("name", ["command-2", "v2beta1-2"])
def test_an_agent_without_root(tmp_path, library, name):
    with ExitStack() as stack:
        cluster = RuntimeCluster(tmp_path / "cluster")
        stack.callback(cluster.start("--resources=vcores=8", prefix=AS_NOBODY).stop)
        manifest, expected = form(name, library)
        job = start(cluster, manifest, tmp_path, library)
        assert places(library.ranks(output_of(cluster, job))) == expected


def test_mpich_refuses_to_hide_a_workers_gpus(one_host, tmp_path):
    (tmp_path / "run.sh").write_text("mpirun -genvall python train.py\n")
    job = start(one_host, mpi_job("sh run.sh", gpus=1), tmp_path, MPICH)
    assert not ganger.succeeded(one_host.client.wait(job, timeout=60))
    assert "remove -genvall" in one_host.log(job)


SAVER = """
import os, signal, time
from mpi4py import MPI
rank = MPI.COMM_WORLD.rank
def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(2.5 * (rank == 3))
    open(f"saved-{rank}", "w").close()
    while len([name for name in os.listdir() if name.startswith("saved")]) < 4:
        time.sleep(0.05)
    os._exit(0)
signal.signal(signal.SIGTERM, save)
open(f"ready-{rank}", "w").close()
time.sleep(600)
"""


@pytest.mark.parametrize("name", ["command-2", "v2beta1-2"])
def test_every_rank_has_the_grace_period_to_save(one_host, tmp_path, library, name):
    (tmp_path / "train.py").write_text(SAVER)
    job = start(one_host, form(name, library)[0], tmp_path, library)
    until(lambda: len([*tmp_path.glob("ready-*")]) == 4, "the ranks to start")
    one_host.client.cancel(job)
    until(lambda: not any(node.tenants for node in one_host.client.list_nodes()))
    assert len([*tmp_path.glob("saved-*")]) == 4, one_host.log(job)
