"""The database of a jobs service that is stopped."""

import json
from pathlib import Path

from ganger.v1 import job_pb2
from ganger_common.storage.store import open_store
from ganger_jobs.reconciler.model.states import OVER
from ganger_jobs.reconciler.storage.tables import LIVE_JOBS, SCHEMA

__all__ = ["SCHEMA", "after_restore"]


async def after_restore(database: Path, now: float, *, doubt: bool) -> int:
    """Give the unfinished jobs new task ids, and return how many they are.

    With `doubt`, those that no longer run are suspended: see `lifecycle/after_restore.py`.
    """
    marks = {"restore": f"{int(now * 1000):x}", "doubt_time": 0 if doubt else None}
    async with open_store(database, SCHEMA) as store:
        rows = {
            number: (number, summary, json.dumps(json.loads(text) | marks), *rest)
            for number, summary, text, *rest in (await store.load()).rows(LIVE_JOBS)
            if job_pb2.Job.FromString(summary).state not in OVER
        }
        await store.commit({LIVE_JOBS: rows})
    return len(rows)
