"""Each queue's use of one resource, over a period that ends now."""

import asyncio
import math

from ganger.client import AsyncClient
from ganger.errors import GangerError, Reason
from ganger.units import parse_duration
from ganger_dashboard.viewer import Json, Viewer, text_field

STEPS = 120


async def usage_feed(viewer: Viewer, request: Json) -> None:
    resource, period = text_field(request, "resource"), text_field(request, "period")
    seconds = parse_duration(period)
    if not 60 <= seconds <= 366 * 86400:
        raise GangerError(Reason.INVALID_ARGUMENT, f"the period {period} is not from 1m to 366d")
    step = seconds / STEPS

    async def read() -> None:
        while True:
            now = await viewer.now()
            await viewer.show(series=await _series(viewer.client, resource, step, now))
            await viewer.reached("usage")
            await asyncio.sleep(min(max(step / 6, 2), 300))

    await viewer.keep("usage", read)


async def _series(client: AsyncClient, resource: str, step: float, now: float) -> Json:
    """Steps stay on the same instants, so the past does not shimmer. The last is unfinished."""
    latest = math.floor((now - 0.1) / step) * step
    start = latest - (STEPS - 1) * step
    past = await client.usage_series(start, latest, steps=STEPS - 1, resource=resource)
    present = await client.usage_series(latest, now, steps=1, resource=resource)
    queues = {each.queue: [*each.amounts, 0.0] for each in past.queues}
    for each in present.queues:
        queues.setdefault(each.queue, [0.0] * STEPS)[-1] = each.amounts[0]
    return {"start_time": start, "step_seconds": step, "steps": STEPS, "queues": queues}
