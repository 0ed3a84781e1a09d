"""The folders that come with a submission."""

import os
import posixpath
from collections.abc import Sequence
from functools import cached_property

from ganger.errors import invalid
from ganger.limits import MAX_WORD_BYTES
from ganger.snapshots import listing
from ganger.v1 import snapshot_pb2


class SentFolder:
    """A folder that came with a submission, and whose listing has been checked."""

    def __init__(self, position: int, sent: snapshot_pb2.Workdir, max_bytes: int) -> None:
        source = sent.source or "/the-submitted-folder"
        if not source.startswith("/") or "\0" in source or len(source) > MAX_WORD_BYTES // 8:
            raise invalid(f"a workdir's source must be an absolute path, not {source[:200]!r}")
        self.position, self.source = position, posixpath.normpath(source)
        self.snapshot = snapshot = sent.snapshot
        listing.check_listing(source, snapshot)
        listing.check_size(source, [(each.size, each.path) for each in snapshot.entries], max_bytes)
        self.serialised = snapshot.SerializeToString(deterministic=True)
        self.id = listing.snapshot_id(self.serialised)

    def relative(self, path: str) -> str | None:
        """For a path of the submitter's that is the folder or is in it: "", or "/" and the rest."""
        path, top = posixpath.normpath(path), self.source.rstrip("/")
        return path[len(top) :] if f"{path}/".startswith(f"{top}/") else None

    def has(self, path: str) -> bool:
        return os.fsencode(self.relative(path) or "")[1:] in self._paths

    @cached_property
    def _paths(self) -> set[bytes]:
        return {entry.path for entry in self.snapshot.entries}


def sent_folders(sent: Sequence[snapshot_pb2.Workdir], max_bytes: int) -> dict[str, SentFolder]:
    """By the annotation that each is for."""
    if len({each.annotation for each in sent}) < len(sent):
        raise invalid("two of the workdirs are for the same annotation")
    return {each.annotation: SentFolder(n, each, max_bytes) for n, each in enumerate(sent)}
