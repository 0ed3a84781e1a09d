import os
import stat

import pytest

import ganger
from ganger import Reason
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.settings import SERVICES
from ganger_common.storage import store
from tests.common.test_store import SCHEMA
from tests.operations.head import Head, command, refused


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_cluster_for_many_hosts_is_private_and_never_overwritten(tmp_path):
    hosts = ["--address", " Head.Example. ", "--address", "192.0.2.1,[2001:DB8::1]"]
    command("init", "--dir", tmp_path, *hosts, "--admin", "ada")
    nodes = ClusterDir.load(tmp_path).settings.nodes
    assert (nodes.address, nodes.listen) == ("head.example:7462", "[::]:7462")
    shown = command("certificate", "show", "--dir", tmp_path).stdout
    assert "head.example, 192.0.2.1, 2001:db8::1" in shown
    before = contents(tmp_path)
    for path in before:
        assert path.suffix == ".service" or stat.S_IMODE(path.stat().st_mode) == 0o600
    for name in SERVICES:
        unit = before[tmp_path / f"systemd/ganger-{name}.service"].decode()
        assert f"serve {name} --dir={tmp_path}\n" in unit
    with refused(Reason.ALREADY_EXISTS, "nothing was changed"):
        command("init", "--dir", tmp_path)
    assert contents(tmp_path) == before


def test_with_no_address_it_is_for_loopback(tmp_path):
    command("init", "--dir", tmp_path)
    config = ganger.ClientConfig.load(tmp_path / "client.toml")
    assert (config.jobs, config.ca_certificate) == ("127.0.0.1:7463", "")
    with refused(Reason.WRONG_STATE, "no certificate"):
        command("certificate", "renew", "--dir", tmp_path)


@pytest.mark.parametrize("host", ["head:7461", "0.0.0.0", "two words", "", "192.0.2.256", "*.x"])
def test_an_address_that_nobody_can_dial_is_refused(tmp_path, host):
    with refused(Reason.INVALID_ARGUMENT, "not a name or an IP address"):
        command("init", "--dir", tmp_path / "new", "--address", host)
    assert not list(tmp_path.iterdir())


def test_clients_trust_a_renewed_certificate_and_never_speak_in_the_clear(tmp_path):
    with Head(tmp_path) as head:
        old = (head.directory / "tls/server.key").read_text()
        done = command("certificate", "renew", "--dir", head.directory, "--address", "localhost")
        assert "localhost, 127.0.0.1" in done.stdout
        assert (head.directory / "tls/server.key").read_text() != old
        head.restart("nodes")
        assert head.client.list_nodes() == []
        plain = ganger.ClientConfig(*[head.config.nodes] * 3, head.config.token, retries=0)
        with ganger.Client(plain) as client, refused(Reason.UNREACHABLE):
            client.list_nodes()


async def test_a_database_on_nfs_is_refused(tmp_path, monkeypatch):
    device = tmp_path.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    (tmp_path / "mounts").write_text(f"36 1 {number} / /home rw shared:1 - nfs4 filer:/home rw\n")
    monkeypatch.setattr("ganger_common.storage.disks.MOUNTS", tmp_path / "mounts")
    with refused(Reason.STORAGE_FAILED, "is on NFS"):
        async with store.open_store(tmp_path / "test.db", SCHEMA):
            pass
    with refused(Reason.STORAGE_FAILED, "is on NFS"):
        command("init", "--dir", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_an_init_that_fails_halfway_can_be_run_again(tmp_path):
    (tmp_path / "systemd").write_text("in the way")
    with refused(Reason.STORAGE_FAILED, "cannot write"):
        command("init", "--dir", tmp_path, "--address", "localhost")
    assert contents(tmp_path) == {tmp_path / "systemd": b"in the way"}
    (tmp_path / "systemd").unlink()
    command("init", "--dir", tmp_path, "--address", "localhost")
