"""Tells a local disk from a file system that is shared over a network."""

import os
from pathlib import Path

from ganger.errors import GangerError, Reason

MOUNTS = Path("/proc/self/mountinfo")
_KINDS_BY_NAME = {
    "9P": "9p",
    "AFS": "afs auristorfs",
    "BeeGFS": "beegfs fhgfs",
    "Ceph": "ceph ceph-fuse",
    "Coda": "coda",
    "DAOS": "daos dfuse",
    "DVS": "dvs",
    "GFS2": "gfs gfs2",
    "Gluster": "glusterfs",
    "GPFS": "gpfs mmfs",
    "JuiceFS": "juicefs",
    "Lustre": "lustre",
    "MooseFS": "mfs moosefs lizardfs saunafs",
    "NFS": "nfs nfs4",
    "OCFS2": "ocfs2",
    "OrangeFS": "pvfs2 orangefs",
    "PanFS": "panfs",
    "Quobyte": "quobyte",
    "SeaweedFS": "seaweedfs",
    "SMB": "cifs smb2 smb3 smbfs",
    "SSHFS": "sshfs",
    "StorNext": "cvfs",
    "WebDAV": "davfs davfs2",
    "WEKA": "wekafs",
    "an object store": "alluxio-fuse blobfuse blobfuse2 gcsfuse geesefs goofys mountpoint-s3 "
    "rclone s3fs",
}
_NAMES = {kind: name for name, kinds in _KINDS_BY_NAME.items() for kind in kinds.split()}


def network_file_system(path: Path) -> str | None:
    """The name of the one that a path is on, or would be on once it is made."""
    path = path.absolute()
    device = next(each for each in (path, *path.parents) if each.exists()).stat().st_dev
    for mount in MOUNTS.read_text(errors="replace").split("\n") if MOUNTS.exists() else ():
        if mount.split(" ")[2:3] == [f"{os.major(device)}:{os.minor(device)}"]:
            kind, source = mount.partition(" - ")[2].split(" ")[:2]
            # A FUSE driver that gives no subtype puts its name in the source.
            driver = source.partition("#")[0] if kind == "fuse" else kind.removeprefix("fuse.")
            if name := _NAMES.get(driver.lower()):
                return name
    return None


def require_local_disk(directory: Path) -> None:
    """Over a network, SQLite's locks and shared memory can fail in silence."""
    if name := network_file_system(directory):
        raise GangerError(
            Reason.STORAGE_FAILED,
            f"{directory} is on {name}, where a database can be corrupted: "
            "give --dir a directory on a local disk, and move there any state that this one has",
        )
