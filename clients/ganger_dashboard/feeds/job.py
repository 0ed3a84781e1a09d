"""One job in full, with its events and why it waits."""

import asyncio
from contextlib import aclosing, suppress

from ganger.errors import GangerError, Reason
from ganger.jobs.status import finished
from ganger.v1.job_pb2 import Job
from ganger.v1.jobs_pb2 import JobRef
from ganger_dashboard import shapes
from ganger_dashboard.viewer import Json, ThrottledEvent, Viewer, text_field, together

POLL_SECONDS = 2
"""A job's events and its reason to wait can change while the job does not."""


async def job_feed(viewer: Viewer, request: Json) -> None:
    """Follow a job by its name, so that a job that replaces it takes over its page."""
    name = JobRef(namespace=text_field(request, "namespace"), name=text_field(request, "name"))
    stale = ThrottledEvent()

    async def read() -> None:
        while True:
            try:
                job = await viewer.client.get(name)
                why, events = await _why(viewer, job), await _events(viewer, job)
                await viewer.show(job=shapes.job_in_full(job), why=why, **events)
            except GangerError as error:
                if error.reason is not Reason.NOT_FOUND:
                    raise
                await viewer.show(job=None)
            await viewer.reached("jobs")
            await stale.wait(POLL_SECONDS)

    async def watch() -> None:
        while True:
            # Whatever goes wrong here, `read` meets it too.
            with suppress(GangerError):
                async with aclosing(viewer.client.watch(name, replicas=True)) as changes:
                    async for _ in changes:
                        stale.set()
            await asyncio.sleep(POLL_SECONDS)

    await together(viewer.keep("jobs", read), watch())


async def _why(viewer: Viewer, job: Job) -> Json | None:
    if finished(job):
        return None
    try:
        return shapes.why(await viewer.client.explain(job))
    except GangerError as error:
        if error.reason is not Reason.UNREACHABLE:
            raise
        return None  # The rest of the page does without the scheduler.


async def _events(viewer: Viewer, job: Job) -> Json:
    try:
        return {"events": [*map(shapes.event, await viewer.client.events(job))], "withheld": None}
    except GangerError as error:
        if error.reason not in (Reason.FORBIDDEN, Reason.UNREACHABLE):
            raise
        return {"events": [], "withheld": error.message}
