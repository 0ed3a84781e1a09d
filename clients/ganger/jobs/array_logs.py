"""The logs of an array: those of its members, by rising index."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TypeVar

from ganger.connection import Connection
from ganger.errors import GangerError, Reason
from ganger.jobs.status import finished
from ganger.system.pipes import drained
from ganger.v1.job_pb2 import Job
from ganger.v1.jobs_pb2 import JobRef, ListJobsRequest

FOLLOWED_AT_ONCE = 64
"""Members start in the order of their indices, so a later one's output is only put off."""
_PAGE = 256
Piece = TypeVar("Piece")
Read = Callable[[Job], AsyncGenerator[Piece, None]]


async def array_logs(
    connection: Connection, array: Job, read: Read[Piece], *, follow: bool
) -> AsyncGenerator[Piece, None]:
    """`read` gives the pieces of one member's logs.

    A member may have expired since it was listed, or lack the attempt that is asked for. That is an
    error only if it is so for all.
    """
    lacking: list[GangerError] = []
    any_read = False

    async def read_if_there(member: Job) -> AsyncGenerator[Piece, None]:
        nonlocal any_read
        try:
            async with aclosing(read(member)) as own:
                async for piece in own:
                    yield piece
            any_read = True
        except GangerError as error:
            if error.reason is not Reason.NOT_FOUND:
                raise
            lacking[:] = lacking or [error]

    members = _members(connection, array, follow)
    gather = _interleaved if follow else _in_turn
    async with aclosing(members), aclosing(gather(members, read_if_there)) as pieces:
        async for piece in pieces:
            yield piece
    if lacking and not any_read:
        raise lacking[0]


async def _members(connection: Connection, array: Job, follow: bool) -> AsyncGenerator[Job, None]:
    """The array's members that have logs, or may yet."""
    request = ListJobsRequest(array=JobRef(uid=array.uid), page_size=_PAGE, only_made=not follow)
    while True:
        try:
            page = await connection.call(connection.jobs.ListJobs, request)
        except GangerError as error:
            if not (follow and error.reason is Reason.UNREACHABLE):
                raise
            await asyncio.sleep(1)
            continue
        for member in page.jobs:
            if member.member.made or not finished(member):
                yield member
            else:
                request.only_made = True  # The array has ended, and makes no more.
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


async def _in_turn(
    members: AsyncGenerator[Job, None], read: Read[Piece]
) -> AsyncGenerator[Piece, None]:
    async for member in members:
        async with aclosing(read(member)) as pieces:
            async for piece in pieces:
                yield piece


def _interleaved(
    members: AsyncGenerator[Job, None], read: Read[Piece]
) -> AsyncGenerator[Piece, None]:
    pieces: asyncio.Queue[Piece | Exception | None] = asyncio.Queue(16)
    places = asyncio.Semaphore(FOLLOWED_AT_ONCE)

    async def copy(member: Job) -> None:
        async with aclosing(read(member)) as own:
            async for piece in own:
                await pieces.put(piece)
        places.release()

    async def copy_all() -> None:
        try:
            async with asyncio.TaskGroup() as readers:
                async for member in members:
                    await places.acquire()
                    readers.create_task(copy(member))
        except ExceptionGroup as errors:
            await pieces.put(errors.exceptions[0])
        await pieces.put(None)

    return drained(pieces, copy_all())
