import asyncio
import gc
import re
from contextlib import aclosing

import psutil

from ganger import AsyncClient, Reason
from ganger.frames import PART_BYTES, joined, split
from ganger.transport import STATUS_CODES
from ganger.v1.grant_pb2 import Grant
from ganger.v1.scheduler_pb2 import GrantUpdate
from tests.cluster import REPOSITORY, until


def test_reasons_and_their_codes_are_those_of_the_contract():
    text = (REPOSITORY / "protos/ganger/v1/errors.proto").read_text()
    documented = re.findall(r"// ([A-Z_]+)\. .*\n  ERROR_REASON_(\w+) =", text)
    assert documented == [(STATUS_CODES[reason].name, reason) for reason in Reason]


async def test_a_large_update_arrives_whole_or_not_at_all():
    grants = [Grant(id=number, node="n" * 1000) for number in range(5000)]
    update = GrantUpdate(grants=grants, removed_grants=range(9), last_grant_id=7)
    update.frame.snapshot = True
    parts = list(split(update))
    assert len(parts) > 4
    assert max(part.ByteSize() for part in parts) < 1.01 * PART_BYTES

    async def received(parts):
        async def wire():
            for part in parts:
                yield GrantUpdate.FromString(part.SerializeToString())

        return [whole async for whole in joined(wire())]

    assert await received(parts + parts[:-1]) == [update]


async def test_a_stream_that_is_left_early_keeps_no_connection(cluster):
    def connections():
        return {each.laddr for each in psutil.Process().net_connections()}

    job = cluster.client.wait(cluster.submit_command("echo", "hi"))
    before = connections()
    gc.disable()
    try:
        client = AsyncClient(cluster.config)
        async with client, aclosing(client.read_log(job, "worker-0")) as log:
            assert await anext(log) == b"hi\n"
        del client, log
        await asyncio.to_thread(until, lambda: connections() <= before, "it to hang up", 20)
    finally:
        gc.enable()
