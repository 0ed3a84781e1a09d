"""`ganger doctor --dir` on clusters that will not come up. Each is a broken copy of a good one."""

import os
import shutil
import socket
import sqlite3
from contextlib import closing

import pytest

from ganger_cli.admin import certificates
from ganger_cli.doctor import files
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.settings import SERVICES
from tests.cluster import until
from tests.operations.doctor import examine
from tests.operations.head import Head


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    with Head(tmp_path_factory.mktemp("doctor")) as head:
        job = head.submit("true")
        until(lambda: head.client.explain(job).reason == "NO_NODES", "the services to meet")
    return head.directory


@pytest.fixture
def home(stopped, tmp_path):
    return shutil.copytree(stopped, tmp_path / "head")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def newer(home):
    with closing(sqlite3.connect(home / "jobs.db")) as database:
        database.execute("PRAGMA user_version = 99")


def torn(home):
    with (home / "jobs.db").open("r+b") as file:
        file.seek(4096 * 5)
        file.write(b"\xff" * 8192)


def expired(home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certificates, "SERVER_DAYS", -0.5)
        certificates.make_server_certificate(home / "tls", ["127.0.0.1"])


def public_without_tls(home):
    shutil.rmtree(home / "tls")
    edit(home / "cluster.toml", "127.0.0.1", "0.0.0.0")


def same_address(home):
    settings = ClusterDir.load(home).settings
    edit(home / "cluster.toml", settings.jobs.address, settings.nodes.address)


BREAKAGES = {
    "newer": (newer, "jobs.db", "a newer Ganger wrote it (format 99", "upgrade Ganger"),
    "torn": (torn, "jobs.db", "it is damaged", "ganger restore"),
    "garbage": (
        lambda home: (home / "tokens.db").write_text("x" * 5000),
        *("tokens.db", "file is not a database", "delete it"),
    ),
    "no mark": (
        lambda home: (home / "tokens.mark").unlink(),
        *("tokens.mark", "it is missing", "ganger tokens recover"),
    ),
    "missing": (
        lambda home: (home / "nodes.db").unlink(),
        *("nodes.db", "this cluster has had one", "put the original back"),
    ),
    "expired": (expired, "tls", "the certificate expired on", "ganger certificate renew"),
    "other names": (
        lambda home: certificates.make_server_certificate(home / "tls", ["head"]),
        *("tls", "hosts dial 127.0.0.1, and the certificate is for head"),
        "--address head --address 127.0.0.1",
    ),
    "no pair": (
        lambda home: shutil.copy(home / "tls/ca.key", home / "tls/server.key"),
        *("tls", "not a pair", "ganger certificate renew"),
    ),
    "no key": (
        lambda home: (home / "tls/server.key").unlink(),
        *("tls", "server.key: No such file", "ganger certificate renew"),
    ),
    "new authority": (
        lambda home: certificates.make_authority(home / "tls"),
        *("tls", "not signed by ca.crt", "ganger certificate renew"),
    ),
    "no tls": (public_without_tls, "tls", "is not on loopback, so it needs TLS", "backup"),
    "same address": (same_address, "settings", "the same address", "a port of its own"),
    "site": (
        lambda home: (home / "site.yaml").write_text("imagez: {a: b}"),
        *("site.yaml", "imagez", "every job is refused"),
    ),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_each_breakage_is_found_alone_with_its_fix(home, breakage):
    do, check, cause, fix = BREAKAGES[breakage]
    do(home)
    assert fix in examine(home, expect=3).only(check, cause, besides=SERVICES)


def test_a_stopped_cluster_has_no_other_fault_and_is_left_as_it_was(home):
    def state():
        return {path: path.is_file() and path.read_bytes() for path in home.rglob("*")}

    before = state()
    fix = examine(home, expect=3).only("jobs", "it is not running", besides=["scheduler", "nodes"])
    assert fix == f"ganger serve jobs --dir {home}"
    assert state() == before


def test_bad_settings_and_a_short_key(home):
    (home / "signing.key").write_text("abc")
    assert "backup" in examine(home, expect=2).only("settings", "signing.key is empty or cut short")
    edit(home / "cluster.toml", "address", "adress")
    examine(home, expect=2).only("settings", "unknown key scheduler.adress; try address")


def test_another_services_database(home):
    shutil.copy(home / "nodes.db", home / "jobs.db")
    assert "it belongs to nodes, not to jobs" in examine(home, expect=3).said("jobs.db")


def test_a_taken_port_names_who_has_it_and_the_log_is_quoted(home):
    port = int(ClusterDir.load(home).settings.nodes.address.rpartition(":")[2])
    (home / "logs").mkdir()
    (home / "logs/nodes.log").write_text("error: old\n{}\nerror: nodes cannot listen\n")
    (home / "logs/jobs.log").write_text('error: old\n{"event": "stopped", "level": "info"}\n')
    with socket.create_server(("127.0.0.1", port)):
        found = examine(home, expect=3)
    assert f"port {port} is taken by pid {os.getpid()} (" in found.said("nodes")
    assert found.said("nodes").endswith("; its log says: nodes cannot listen")
    assert found.said("jobs") == "it is not running"


def test_keys_that_others_can_read_and_a_stale_client_file(home):
    home.chmod(0o755)
    (home / "signing.key").chmod(0o644)
    edit(home / "client.toml", 'jobs = "127.0.0.1:', 'jobs = "127.0.0.2:')
    found = examine(home, expect=3)
    assert found.fix("permissions") == f"chmod go-rwx {home}/signing.key"
    assert found.said("client.toml") == "its address of jobs is not cluster.toml's"


def test_a_network_disk_and_a_full_one(home, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FULL_BYTES", 2**70)
    examine(home, expect=3).only("disk", "is full", besides=SERVICES)
    device = home.stat().st_dev
    mount = f"1 0 {os.major(device)}:{os.minor(device)} / / rw - nfs4 server:/ rw\n"
    (tmp_path / "mounts").write_text(mount)
    monkeypatch.setattr("ganger_common.storage.disks.MOUNTS", tmp_path / "mounts")
    assert "local disk" in examine(home, expect=3).only("disk", "is on NFS", besides=SERVICES)


def test_a_directory_that_is_missing_or_not_ours(tmp_path):
    examine(tmp_path / "nothing", expect=2).only("directory", "No such file or directory")
    examine(tmp_path, expect=2).only("directory", "neither a cluster's nor an agent's")
