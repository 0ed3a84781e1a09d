"""Reads the scripts that the jobs service asks for, to keep with a job."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from ganger.limits import MAX_SCRIPT_BYTES
from ganger.v1.jobs_pb2 import SubmitJobsRequest
from ganger.v1.task_pb2 import Script

_MAX_SENT_BYTES = 16 * 2**20
_START_BYTES = 8192
_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/")
"""Paths that stand for another file in each process."""


def add_scripts(request: SubmitJobsRequest, wanted: Iterable[str]) -> None:
    """A path that is not a text file here is left to the hosts."""
    request.offer_scripts = False
    said = "\n".join([*(file.text for file in request.files), *request.env.values()])
    room = _MAX_SENT_BYTES
    for path in map(Path, wanted):
        # A cluster has no business with any other of the submitter's files.
        own = path.suffix in (".py", ".sh") and path.is_relative_to(request.working_directory)
        if (own or path.name in said) and (script := _read(path, min(room, MAX_SCRIPT_BYTES))):
            request.scripts.append(script)
            room -= len(script.content)


def _read(path: Path, limit: int) -> Script | None:
    try:
        if not path.is_file() or str(path).startswith(_DESCRIPTORS):
            return None
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
            if b"\0" in start and not start.startswith(b"#!"):
                return None
            content = start + file.read(max(limit + 1 - len(start), 0))
            script = Script(path=str(path), executable=os.access(path, os.X_OK))
            if len(content) <= limit:
                script.content = content
            else:
                file.seek(0)
                script.content = start[: max(limit, 0)]
                script.sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return script
    except (OSError, ValueError):
        return None
