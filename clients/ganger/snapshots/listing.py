"""The rules for a snapshot's listing, which the client, the head and the agents all apply."""

import hashlib
import heapq
from collections.abc import Collection

from ganger.errors import GangerError, Reason, invalid
from ganger.units import format_bytes
from ganger.v1.snapshot_pb2 import Snapshot, SnapshotEntry

ANNOTATION = "ganger/workdir"
WORKDIR, HOST_PATH = "{GANGER_WORKDIR}", "{GANGER_HOST_PATH}"
"""What an agent fills in."""
IMAGE_PATH = "/ganger/workdir"
"""Where a container that runs an image has the copy."""
POD_CONTAINER, POD_READY_FILE = "ganger-workdir", ".ganger-workdir-ready"
"""A pod's first init container, which ends once this file is in the copy."""
POD_SIDECAR, POD_HOLD_SECONDS = "ganger-workdir-saver", 300
"""Holds a pod whose other containers have ended, for so long at most, while its copy is read."""
POD_ENDED_FILE, POD_RELEASED_FILE = "/ganger/saver/ended", "/ganger/saver/released"
"""The sidecar makes the first when the others have ended, and itself ends on seeing the second."""
PIECE_BYTES = 2**18
MAX_ENTRIES = 30_000
MAX_LISTING_BYTES = 8 * 2**20
MAX_PATH_BYTES = 1024
_MAX_NAME_BYTES = 255
_FILES_NAMED = 5
_REMEDY = "List what the job does not need in .gitignore, or use --chdir for a folder on the hosts"


def snapshot_id(serialised: bytes) -> str:
    return hashlib.sha256(serialised).hexdigest()


def shown(path: bytes) -> str:
    return repr(path[:200].decode(errors="replace"))


def check_size(folder: str, files: Collection[tuple[int, bytes]], limit: int) -> None:
    """`files` has the size and path of each."""
    if (total := sum(size for size, _ in files)) > limit:
        largest = heapq.nlargest(_FILES_NAMED, files)
        named = ", ".join(f"{shown(path)} ({format_bytes(size)})" for size, path in largest)
        raise GangerError(
            Reason.TOO_LARGE,
            f"{folder} holds {format_bytes(total)}, over the limit of {format_bytes(limit)} "
            f"(jobs.snapshot_mib in cluster.toml). The largest files: {named}. {_REMEDY}",
        )


def too_many(folder: str, where: str = "") -> GangerError:
    message = f"{folder} holds more than the limit of {MAX_ENTRIES:,} files{where}. {_REMEDY}"
    return GangerError(Reason.TOO_LARGE, message)


def check_listing(folder: str, snapshot: Snapshot) -> None:
    """A listing that passes cannot be unpacked, or followed, to outside its folder."""
    if len(snapshot.entries) > MAX_ENTRIES:
        raise too_many(folder)
    if snapshot.ByteSize() > MAX_LISTING_BYTES:
        limit = format_bytes(MAX_LISTING_BYTES)
        raise GangerError(Reason.TOO_LARGE, f"the list of the files in {folder} is over {limit}")
    sizes: dict[bytes, int] = {}
    before = None
    # With the least byte for a slash, what is beneath a path comes right after it.
    for key, entry in sorted(
        ((each.path.replace(b"/", b"\0") + b"\0", each) for each in snapshot.entries),
        key=lambda pair: pair[0],
    ):
        fault = _fault_in(entry)
        if not fault and before is not None and key.startswith(before):
            fault = "is listed twice, or beneath something else that is listed"
        if not fault and sizes.setdefault(entry.digest, entry.size) != entry.size:
            fault = "has the digest of a file of another size"
        if fault:
            raise invalid(f"{folder}: {shown(entry.path)} {fault}")
        before = key


def stays_inside(path: bytes, target: bytes) -> bool:
    """A `..` after a name is not let through, since the name may itself be a link."""
    parts = [part for part in target.split(b"/") if part not in (b"", b".")]
    ups = parts.count(b"..")
    leading = parts[:ups] == [b".."] * ups
    return not target.startswith(b"/") and leading and ups <= path.count(b"/")


def _fault_in(entry: SnapshotEntry) -> str:
    path, target = entry.path, entry.target
    if max(len(path), len(target)) > MAX_PATH_BYTES:
        return f"has a path of over {MAX_PATH_BYTES:,} bytes"
    parts = path.split(b"/")
    if b"\0" in path or any(p in (b"", b".", b"..") or len(p) > _MAX_NAME_BYTES for p in parts):
        return "is not a plain path within the folder"
    if path.startswith(POD_READY_FILE.encode()):
        return "has a name that Ganger uses"
    if len(entry.digest) not in (0, 32) or (target and entry.digest):
        return "is neither a file, a link nor a folder"
    if entry.size and not entry.digest:
        return "has a size and no digest"
    if target and (b"\0" in target or not stays_inside(path, target)):
        return "is a link that leads out of the folder"
    return ""
