"""State is kept on a local disk, whatever the home directory is on."""

import os
import tempfile
from pathlib import Path

import pytest

from ganger import Reason
from ganger_cli.admin import directories
from ganger_common.storage import disks
from ganger_common.storage.store import open_store
from tests.common.test_store import SCHEMA
from tests.operations.head import refused


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Has `tmp_path` seem to be on another kind of file system."""

    def seem(kind, source="server:/home"):
        device = tmp_path.stat().st_dev
        number = f"{os.major(device)}:{os.minor(device)}"
        lines = f"1 0 0:0 / / rw - lustre x rw\n36 1 {number} / /home rw - {kind} {source} rw\n"
        (tmp_path / "mounts").write_text(lines)

    monkeypatch.setattr(disks, "MOUNTS", tmp_path / "mounts")
    return seem


@pytest.fixture
def local(tmp_path, monkeypatch):
    """The place on a local disk of a user who is not root, and whose home is `tmp_path`."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        monkeypatch.setattr(directories, "SHARED_LOCAL", Path(shared))
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
        own = Path(shared, f"ganger-{(user := os.geteuid() or 65534)}")
        own.mkdir(mode=0o700)
        os.chown(own, user, -1)
        monkeypatch.setattr(os, "geteuid", lambda: user)
        yield own


@pytest.mark.parametrize(
    ("kind", "source", "name"),
    [
        ("lustre", "10.0.0.1@o2ib:/scratch", "Lustre"),
        ("gpfs", "fs1", "GPFS"),
        ("ceph", "mon:/", "Ceph"),
        ("fuse.ceph-fuse", "ceph-fuse", "Ceph"),
        ("beegfs", "beegfs_nodev", "BeeGFS"),
        ("afs", "AFS", "AFS"),
        ("fuse.glusterfs", "server:/volume", "Gluster"),
        ("wekafs", "default", "WEKA"),
        ("fuse", "mfs#master:9421", "MooseFS"),
        ("fuse.s3fs", "s3fs", "an object store"),
    ],
)
async def test_a_database_on_a_shared_file_system_is_refused(tmp_path, mount, kind, source, name):
    mount(kind, source)
    with refused(Reason.STORAGE_FAILED, f"is on {name},"):
        async with open_store(tmp_path / "test.db", SCHEMA):
            pass
    assert not (tmp_path / "test.db").exists()


@pytest.mark.parametrize("kind", ["ext4", "xfs", "zfs", "overlay", "fuse.fuse-overlayfs"])
def test_a_local_home_holds_the_state(tmp_path, mount, local, kind):
    mount(kind)
    assert directories.cluster_directory(None) == tmp_path / "ganger/cluster"


@pytest.mark.parametrize("kind", ["nfs4", "lustre"])
def test_a_shared_home_does_not(mount, local, kind):
    mount(kind)
    assert directories.cluster_directory(None) == local / "cluster"
    assert directories.agent_directory(None) == local / "agent"


def test_state_in_a_shared_home_is_not_passed_over_until_it_is_moved(tmp_path, mount, local):
    mount("gpfs")
    (old := tmp_path / "ganger/agent").mkdir(parents=True)
    (old / "agent.db").touch()
    assert directories.agent_directory(None) == old
    (local / "agent").mkdir()
    assert directories.agent_directory(None) == local / "agent"


def test_a_local_place_that_others_could_change_is_refused(tmp_path, mount, local):
    mount("lustre")
    local.chmod(0o777)
    with refused(Reason.FORBIDDEN, "yours alone"):
        directories.cluster_directory(None)
    local.rmdir()
    local.symlink_to(tmp_path)
    with refused(Reason.FORBIDDEN, "yours alone"):
        directories.cluster_directory(None)
