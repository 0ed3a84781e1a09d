"""Drops the rows that are too old or too many, a few with each commit."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from ganger.errors import GangerError
from ganger_common.core.interface import Row, Table
from ganger_common.settings import SchedulerSettings
from ganger_common.shell.shell import Shell
from ganger_scheduler.core import SchedulerCore
from ganger_scheduler.core.storage.history_writer import IDS_PER_SECOND
from ganger_scheduler.core.storage.tables import HISTORY

ROWS_PER_COMMIT = 500
_MOST_ROWS = 2**62


async def keep_trimming(
    shell: Shell[SchedulerCore], settings: SchedulerSettings, due: asyncio.Event
) -> None:
    """Trim now, and whenever the core says that it is due."""
    while True:
        # After a commit that failed, the next time will do.
        with suppress(GangerError):
            for table in HISTORY:
                await _trim(shell, table, settings)
        await due.wait()
        due.clear()


async def _trim(shell: Shell[SchedulerCore], table: Table, settings: SchedulerSettings) -> None:
    query = shell.reader.query
    too_old = (max(time.time() - settings.history_days * 86400, 0) * IDS_PER_SECOND,)
    too_many = await query(
        f"SELECT id FROM {table.name} ORDER BY id DESC LIMIT 1 OFFSET ?",
        [min(settings.history_rows, _MOST_ROWS)],
    )
    oldest = f"SELECT id, end_time FROM {table.name} WHERE id <= ? ORDER BY id LIMIT ?"
    while rows := await query(oldest, [*max([too_old, *too_many]), ROWS_PER_COMMIT]):
        await shell.write(partial(_forget, table, rows))


def _forget(table: Table, rows: list[Row], core: SchedulerCore, now: float) -> None:
    ids, end_times = zip(*rows, strict=True)
    core.history.forget(table, ids, max(end_times))
