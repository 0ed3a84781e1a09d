"""Deletes finished jobs: those whose TTL is up, and the oldest once there are too many."""

import asyncio
import contextlib
from typing import NoReturn

from ganger.errors import GangerError
from ganger_common.shell import clock
from ganger_common.shell.shell import Shell
from ganger_jobs.archive import Archive
from ganger_jobs.reconciler.core import JobsCore
from ganger_jobs.reconciler.storage.registry import ArchiveRows, JobArchived
from ganger_jobs.reconciler.storage.rosters import ArrayDropped

_BATCH = 1000
_PAUSE_SECONDS = 0.2
"""So that on a busy cluster one sweep serves many jobs."""


class Sweeper:
    """The background task that finds finished jobs to delete, and has the core delete them."""

    def __init__(self, kept: int) -> None:
        self._kept = kept
        self._work = asyncio.Event()

    def notice(self, filed: JobArchived | ArrayDropped) -> None:
        if (
            isinstance(filed, ArrayDropped)
            or filed.expire_time is not None
            or filed.finish_number > self._kept
        ):
            self._work.set()

    async def run(self, shell: Shell[JobsCore]) -> NoReturn:
        while True:
            self._work.clear()
            try:
                delay = await self._sweep(shell)
            except GangerError:
                delay = 1.0
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._work.wait(), delay)
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _sweep(self, shell: Shell[JobsCore]) -> float | None:
        """Return how long it is until the next job is due."""
        archive = Archive(shell)
        expired = await archive.look_up_expired(_BATCH)
        await _delete(shell, expired, keep_results=True)
        # Nobody is about to wait for these, and their results would fill memory on a busy cluster.
        surplus = await archive.look_up_surplus(self._kept, _BATCH)
        await _delete(shell, surplus, keep_results=False)
        dropping = await _drop_members(shell, archive)
        if dropping or _BATCH in (len(expired.by_uid), len(surplus.by_uid)):
            return 0
        soonest = await archive.next_expiry()
        return None if soonest is None else max(soonest - clock.now(), 0.01)


async def _drop_members(shell: Shell[JobsCore], archive: Archive) -> bool:
    """Delete some members of a deleted array. Return whether there was such an array."""
    array_id = await shell.read(lambda core, _: min(core.registry.rosters.dropped, default=None))
    if array_id is None:
        return False
    members = await archive.look_up_members(array_id, (), _BATCH)
    await _delete(shell, members, keep_results=False)
    if not members.by_uid:
        await shell.write(lambda core, _: core.registry.rosters.forget(array_id))
    return True


async def _delete(shell: Shell[JobsCore], found: ArchiveRows, *, keep_results: bool) -> None:
    if found.by_uid:
        await shell.write(lambda core, now: core.sweep(found, now, keep_results=keep_results))
