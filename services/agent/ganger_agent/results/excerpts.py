"""The starts and ends of many logs in few messages, for the head to keep."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from ganger.errors import GangerError
from ganger.v1.results_pb2 import LogExcerpt, LogExcerptQuery, LogExcerpts
from ganger.v1.task_pb2 import LogQuery
from ganger_agent.runtime import Driver

_MESSAGE_BYTES = 2**18
_LOGS_IN_A_TURN = 8
_NOT_KEPT = "the head keeps only the start and the end of a long log, and its node cannot give more"


async def read_excerpts(runtime: Driver, query: LogExcerptQuery) -> AsyncIterator[LogExcerpts]:
    batch, size = LogExcerpts(), 0
    for number, task_id in enumerate(query.task_ids, 1):
        with suppress(GangerError):
            batch.excerpts.append(excerpt := await _excerpt(runtime, task_id, query))
            size += excerpt.ByteSize()
        if size >= _MESSAGE_BYTES:
            yield batch
            batch, size = LogExcerpts(), 0
        if not number % _LOGS_IN_A_TURN:
            await asyncio.sleep(0)  # Tasks that start meanwhile come first.
    yield batch


async def _excerpt(runtime: Driver, task_id: str, query: LogExcerptQuery) -> LogExcerpt:
    excerpt, end_offset = LogExcerpt(task_id=task_id), 0
    async with aclosing(runtime.read_log(LogQuery(task_id=task_id), None)) as chunks:
        async for chunk in chunks:
            end_offset = end_offset or chunk.log_size - query.end_bytes
            room = query.start_bytes - chunk.offset
            if end_offset > query.start_bytes and len(chunk.data) >= room:
                data = chunk.data[: max(room, 0)]
                if data:
                    chunk.data = data[: data.rfind(b"\n") + 1] or data
                    excerpt.chunks.append(chunk)
                excerpt.shortened = True
                break
            excerpt.chunks.append(chunk)
            if chunk.offset + len(chunk.data) >= chunk.log_size:
                break
    if not excerpt.shortened:
        return excerpt
    rest = LogQuery(task_id=task_id, offset=end_offset)
    async with aclosing(runtime.read_log(rest, None)) as chunks:
        async for chunk in chunks:
            if chunk.offset == end_offset:
                part_line = chunk.data.find(b"\n", 0, -1) + 1
                chunk.offset, chunk.data = chunk.offset + part_line, chunk.data[part_line:]
                chunk.gap_cause = _NOT_KEPT
            excerpt.chunks.append(chunk)
            if chunk.offset + len(chunk.data) >= end_offset + query.end_bytes:
                break
    return excerpt
