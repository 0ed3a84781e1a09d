"""The background task that sends stored notices, each until it is taken or given up."""

import asyncio
import contextlib
import importlib
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NoReturn

from ganger.errors import GangerError
from ganger.v1 import jobs_pb2
from ganger_common.rpc.streams import TaskSet, kept_up
from ganger_common.shell import clock
from ganger_common.shell.shell import Shell
from ganger_jobs.archive import Archive
from ganger_jobs.documents.destinations import (
    RETRY_SECONDS,
    DestinationError,
    Destinations,
    Webhook,
)
from ganger_jobs.notifications.delivery import DeliveryError, in_own_thread
from ganger_jobs.reconciler import metrics
from ganger_jobs.reconciler.core import Changed, JobsCore
from ganger_jobs.reconciler.notices import Line, Notice, NoticeStored
from ganger_jobs.site_file import SiteFile

FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 1.0, 300.0
WEBHOOKS_AT_ONCE = 32
"""Of one user."""
MAILS_AT_ONCE = 4
_HISTORY = """
SELECT number, replicas, events, events_dropped FROM histories JOIN jobs USING (number)
WHERE uid = ?
"""


class Sender:
    """Runs one task for each line that has notices."""

    def __init__(self, site: SiteFile, directory: Path) -> None:
        self._site = site
        self._directory = directory
        self._news: set[Line] = set()
        self._work = asyncio.Event()
        self._posting = defaultdict[str, asyncio.Semaphore](
            partial(asyncio.Semaphore, WEBHOOKS_AT_ONCE)
        )
        self._mailing = asyncio.Semaphore(MAILS_AT_ONCE)
        self._giving_up = asyncio.Lock()

    def notice(self, stored: NoticeStored) -> None:
        self._news.add(stored.line)
        self._work.set()

    async def run(self, shell: Shell[JobsCore]) -> NoReturn:
        self._news.update(await shell.read(lambda core, _: list(core.notices.lines)))
        served: set[Line] = set()

        async def serve(line: Line) -> None:
            await kept_up(self._empty, shell, line)
            served.remove(line)
            self._work.set()

        async with contextlib.aclosing(TaskSet()) as tasks:
            while True:
                self._work.clear()
                for line in self._news - served:
                    self._news.remove(line)
                    served.add(line)
                    tasks.start(serve(line))
                await self._work.wait()

    async def _empty(self, shell: Shell[JobsCore], line: Line) -> None:
        while notice := await shell.read(lambda core, _: core.notices.first(line)):
            cause = await self._deliver(shell, notice)
            # While the disk is full, the notice is not sent again and again.
            while not await self._record(shell, notice, cause):
                await asyncio.sleep(FIRST_DELAY_SECONDS)

    async def _deliver(self, shell: Shell[JobsCore], notice: Notice) -> str:
        """Return why it was given up, or nothing once it is sent."""
        delay, patience = FIRST_DELAY_SECONDS, RETRY_SECONDS
        while True:
            try:
                rules = (await self._site.current()).notifications
                patience = rules.retry_seconds
                await self._try(rules, notice)
            except DestinationError:
                return "the site no longer allows it"
            except GangerError:
                failure = DeliveryError("the site file cannot be read")
            except DeliveryError as error:
                failure = error
            else:
                return ""
            left = notice.time + patience - clock.now()
            if failure.final or left <= 0:
                return str(failure)
            with contextlib.suppress(GangerError):
                shell.post(lambda core, _: core.out.count(metrics.NOTIFICATIONS, "retried"))
            await asyncio.sleep(min(delay, left))
            delay = min(2 * delay, LONGEST_DELAY_SECONDS)

    async def _try(self, rules: Destinations, notice: Notice) -> None:
        target = rules.resolve(notice.destination, notice.line.user, notice.groups)
        if isinstance(target, Webhook):
            async with self._posting[notice.line.user]:
                # Importing aiohttp would hold up the event loop for a tenth of a second or more.
                await in_own_thread(partial(importlib.import_module, f"{__package__}.webhooks"))
                from ganger_jobs.notifications import webhooks

                await webhooks.post(target, notice)
        else:
            from ganger_jobs.notifications import mail

            assert rules.smtp is not None
            async with self._mailing:
                await in_own_thread(partial(mail.send, rules.smtp, self._directory, target, notice))

    async def _record(self, shell: Shell[JobsCore], notice: Notice, cause: str) -> bool:
        """Return whether its result is on disk."""
        with contextlib.suppress(GangerError):
            if cause:
                return await self._give_up(shell, notice, cause)
            await shell.write(lambda core, _: core.notices.remove(notice, "sent"))
            return True
        return False

    async def _give_up(self, shell: Shell[JobsCore], notice: Notice, cause: str) -> bool:
        uid = notice.job["uid"]
        async with self._giving_up:  # Two at once would each write a history without the other's.
            rows = await shell.reader.query(_HISTORY, [uid])
            found = await Archive(shell).look_up([jobs_pb2.JobRef(uid=uid)])

            def give_up(core: JobsCore, now: float) -> bool:
                core.out.effect(Changed([uid]))
                return core.notices.give_up(notice, cause, found, next(iter(rows), None), now)

            return await shell.write(give_up)
