"""Scripts written for mpi-operator, on a host whose ssh is a mock in a mount namespace."""

import hashlib
import tempfile
from pathlib import Path

import pytest

import ganger
from tests.system.hosts import needs_namespaces
from tests.system.mpi import mpi_job, output_of
from tests.system.runtimes import RuntimeCluster
from tests.system.test_mounts import PREFIXES

pytestmark = needs_namespaces
MOCK = '#!/bin/sh\necho "real ${0##*/} $*" | tee -a HOST/calls\nexit 255\n'
# Nothing that a job writes to these places reaches the machine, whatever Ganger does.
MOCK_HOST = """set -e
for place in etc usr/sbin usr/bin; do
    mkdir -p HOST/upper/$place HOST/work/$place
    mount -t overlay own -o lowerdir=/$place,upperdir=HOST/upper/$place,workdir=HOST/work/$place \
        /$place
done
mount -t tmpfs own /run
for program in sbin/sshd sbin/service bin/ssh bin/systemctl bin/sudo bin/apt-get; do
    install HOST/mock /usr/$program
done
install HOST/mock /etc/init.d/ssh
echo 'Port 22' > /etc/ssh/sshd_config
mkdir -p HOST/home/.ssh && echo key > HOST/home/.ssh/id
sed -i -E 's|^((root\\|nobody):([^:]*:){4})[^:]*|\\1HOST/home|' /etc/passwd
find HOST/upper HOST/home -type f | sort | xargs md5sum > HOST/before
exec "$@"
"""
WORKER = """set -e
mkdir -p /var/run/sshd
sed -i 's/22/2222/' /etc/ssh/sshd_config
echo 'StrictHostKeyChecking no' >> /etc/ssh/ssh_config
cat ~/.ssh/id >> ~/.ssh/authorized_keys
service ssh start; sudo -E systemctl restart sshd
/etc/init.d/ssh start; /usr/sbin/service ssh start
PATH=/usr/sbin sshd; $(command -v sshd); python -c 'import os; os.execv("/usr/sbin/sshd", ["sshd"])'
cat /etc/ssh/sshd_config ~/.ssh/authorized_keys > ready-$GANGER_REPLICA
exec /usr/sbin/sshd -De
"""


@pytest.fixture(scope="module", params=["root", "rootless"])
def host(request):
    with tempfile.TemporaryDirectory(prefix="ssh-") as name:
        (Path(name) / "mock").write_text(MOCK.replace("HOST", name))
        prefix = ["unshare", "--mount", "sh", "-c", MOCK_HOST.replace("HOST", name), "sh"]
        cluster = RuntimeCluster(Path(name) / "cluster")
        cluster.start("--resources=vcores=8", prefix=[*prefix, *PREFIXES[request.param]])
        cluster.root = Path(name)
        yield cluster
        cluster.stop()


def run(host, folder, script, **options):
    (host.root / "calls").write_text("")
    job = host.client.submit(mpi_job(script, **options), working_directory=folder).jobs[0]
    return output_of(host, job).replace(job.name, "JOB"), (host.root / "calls").read_text()


def test_no_sshd_starts_and_the_hosts_files_stay(host, tmp_path):
    (tmp_path / "inner").write_text(WORKER)
    (tmp_path / "outer.sh").write_text(
        "apt-get install -y openssh-server && exec bash $PWD/inner\n"
    )
    script = "until [ -s ready-$GANGER_JOB-worker-0 ]; do sleep 0.05; done"
    script += "; ssh $GANGER_JOB-worker-0 cat /etc/ssh/sshd_config '~/.ssh/authorized_keys'"
    log, calls = run(host, tmp_path, script, workers=1, worker={"command": ["sh", "outer.sh"]})
    assert calls == ""
    assert "Port 2222\n" in log and "key\n" in log
    before = dict(line.split()[::-1] for line in (host.root / "before").read_text().splitlines())
    files = [path for top in ("upper", "home") for path in (host.root / top).rglob("*")]
    assert {str(p): hashlib.md5(p.read_bytes()).hexdigest() for p in files if p.is_file()} == before


LAUNCHER = """set -e
for peer in $(cut -d' ' -f1 /etc/mpi/hostfile); do
    ssh -p 2222 -o ConnectTimeout=1 -q root@$peer 'echo "in $GANGER_REPLICA"' &
done
wait
w=$GANGER_JOB-worker-1
echo '[[ 1 ]] && echo "read in $GANGER_REPLICA"; exit 3' |
    ssh $w.$GANGER_JOB.default.svc || echo "code $?"
bash -lc "/usr/bin/ssh $w 'echo by path in \\$GANGER_REPLICA'"
echo data > sent; scp -P 2222 sent $w:/etc/ssh/copy; scp $w:/etc/ssh/copy back; ls /etc/ssh
git ls-remote git@git.invalid:team/code || true
"""


def test_ssh_reaches_workers_and_other_hosts_get_the_real_one(host, tmp_path):
    worker = {"command": ["sh", "-c", "true; sshd -D"]}
    log, calls = run(host, tmp_path, LAUNCHER, worker=worker)
    expected = ["in JOB-worker-0", "in JOB-worker-1", "read in JOB-worker-1", "code 3"]
    expected.append("by path in JOB-worker-1")
    assert [text for text in expected if text not in log] == []
    assert (tmp_path / "back").read_text() == "data\n" and "copy" not in log
    assert calls and all("git@git.invalid" in line for line in calls.splitlines())


@pytest.mark.parametrize("host", ["root"], indirect=True)
def test_a_launcher_that_only_calls_ssh_makes_nothing_in_its_home(host, tmp_path):
    script = "ssh $GANGER_JOB-worker-0 true"
    job = host.submit(mpi_job(script, workers=1), env={"HOME": str(tmp_path)})
    output_of(host, job)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("host", ["unable"], indirect=True)
def test_a_host_that_cannot_mount_replaces_what_is_on_the_path(host, tmp_path):
    (tmp_path / "start").write_text("service ssh start; touch ready; exec sshd -D")
    script = "until [ -e ready ]; do sleep 0.05; done; ssh $GANGER_JOB-worker-0 'echo in $HOSTNAME'"
    worker = {"command": ["sh", "-c", "sh $PWD/start"]}
    log, calls = run(host, tmp_path, script, workers=1, worker=worker)
    assert ("in JOB-worker-0" in log, calls) == (True, "")
    with pytest.raises(ganger.GangerError, match="sets up ssh"):
        run(host, tmp_path, "true", worker={"command": ["sh", "-c", "date; /usr/sbin/sshd"]})
