"""The jobs service puts several submissions into one call. Each is judged alone."""

import asyncio

import pytest

from ganger.errors import GangerError
from ganger.transport import bearer, open_channel
from ganger_jobs.scheduler_calls import SchedulerCalls
from tests.scheduler.service.builders import ADMIN, demand, queue_file


@pytest.fixture
async def admit_together(scheduler):
    limited = queue_file("queues: {default: {max_jobs: 2}}")
    await scheduler.call("ApplyQueueConfig", limited, ADMIN)
    config = scheduler.cluster.service_config("jobs")
    async with open_channel(config, config.scheduler) as channel:
        calls = SchedulerCalls(channel, bearer(config))

        async def admit(*submissions):
            answers = await asyncio.gather(*map(calls.admit, submissions), return_exceptions=True)
            return [
                each.message if isinstance(each, GangerError) else len(each) for each in answers
            ]

        yield admit


async def test_one_submission_does_not_count_against_another(admit_together):
    two, three = [demand("a"), demand("b")], [demand("c"), demand("d"), demand("e")]
    first, too_many, last = await admit_together(two, three, [demand("f", user="bob")])
    assert (first, last) == (2, 1) and "limit of 2" in too_many


@pytest.mark.parametrize(
    "bad",
    [demand("n" * 300), demand(count=0), demand(name="n" * 2**25)],
    ids=["id", "count", "size"],
)
async def test_a_bad_submission_does_not_fail_the_others(admit_together, bad):
    before, refusal, after = await admit_together([demand("a")], [bad], [demand("b")])
    assert (before, after) == (1, 1) and isinstance(refusal, str)
