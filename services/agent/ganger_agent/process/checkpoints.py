"""Notices when tasks touch their checkpoint files. A file's time is all the state there is."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from ganger.runtimes import CHECKPOINT_FILE
from ganger_agent.process.task_handle import TaskHandle
from ganger_agent.runtime import Checkpointed, Listener

POLL_SECONDS = 2.0
"""Also the least time between two reports of one task."""


class CheckpointFiles:
    def __init__(self, files: Path, tasks: Mapping[str, TaskHandle], listener: Listener) -> None:
        self._files = files
        self._tasks = tasks
        self._listener = listener

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for task in list(self._tasks.values()):
                self.look(task)

    def look(self, task: TaskHandle) -> None:
        if not task.assignment.task.reports_checkpoints:
            return
        try:
            # The directory is the user's, so a link in it is not followed.
            touched = (self._files / task.id / CHECKPOINT_FILE).lstat().st_mtime
        except OSError:
            return
        self._listener(Checkpointed(task.id, touched))
