import asyncio

from ganger.v1 import task_pb2
from ganger_agent.end_batching import BUNCH, EndBatcher
from ganger_agent.runtime import Ended, Running


def ends(count):
    return [Ended(str(number), task_pb2.TASK_OUTCOME_EXITED) for number in range(count)]


async def test_the_first_end_goes_at_once_and_those_close_behind_it_together():
    heard = asyncio.Queue()
    listener = EndBatcher(heard.put_nowait)
    first, second, third = ends(3)
    for event in (first, second, running := Running("d", 1.0), third):
        listener(event)
    assert [heard.get_nowait() for _ in range(heard.qsize())] == [first, running]
    assert await heard.get() == second
    assert heard.get_nowait() == third


async def test_a_full_bunch_does_not_wait():
    heard = asyncio.Queue()
    listener = EndBatcher(heard.put_nowait)
    *prompt, last = ends(BUNCH + 2)
    for event in (*prompt, last):
        listener(event)
    assert [heard.get_nowait() for _ in range(heard.qsize())] == prompt
    assert await heard.get() == last
