"""A /dev/shm for each job on a host: its replicas share it, and no other container sees it.

Each is a directory in the host's own, so it is as large. Its name there cannot be foreseen, since
anyone can take a name in /dev/shm, and a link in the agent's directory leads to it.
"""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ganger.v1.task_pb2 import Task
from ganger_agent.host.disk import remove_tree


class SharedMemory:
    def __init__(self, links: Path) -> None:
        self._links = links
        links.mkdir(mode=0o700, exist_ok=True)

    def directory_for(self, task: Task) -> Path:
        link = self._links / _key(task)
        if (folder := _own_target(link)) is None:
            folder = Path(tempfile.mkdtemp(prefix="ganger-", dir="/dev/shm"))
            link.unlink(missing_ok=True)
            link.symlink_to(folder)
        (inner := folder / "shm").mkdir(exist_ok=True)
        inner.chmod(0o1777)
        return inner

    def keep_only(self, tasks: Iterable[Task]) -> None:
        wanted = {_key(task) for task in tasks if task.use_images}
        for link in self._links.iterdir():
            if link.name not in wanted:
                if folder := _own_target(link):
                    asyncio.get_running_loop().run_in_executor(None, remove_tree, folder)
                link.unlink()


def _key(task: Task) -> str:
    job = task.containers[0].env.get("GANGER_JOB_UID") if task.containers else None
    return hashlib.sha256(f"{task.user}/{job or task.id}".encode()).hexdigest()[:32]


def _own_target(link: Path) -> Path | None:
    """After a reboot the directory has gone, and somebody else may have made one of that name."""
    try:
        folder = link.readlink()
        return folder if folder.lstat().st_uid == os.geteuid() else None
    except OSError:
        return None
