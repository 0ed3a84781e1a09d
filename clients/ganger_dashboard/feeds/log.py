"""The start and the end of one attempt's log, and then what is added to it."""

import codecs
from contextlib import aclosing
from dataclasses import dataclass

from ganger.connection import Connection
from ganger.errors import GangerError, Reason
from ganger.jobs.logs import one_log
from ganger.v1.jobs_pb2 import JobRef, ReadLogRequest
from ganger.v1.task_pb2 import LogChunk
from ganger_dashboard.viewer import Json, ThrottledEvent, Viewer, text_field, together

TAIL_CHARACTERS = 200_000
"""The most that is sent at a time, and that the page keeps."""
START_BYTES = 10_000


@dataclass(frozen=True)
class _Log:
    """Reads parts of one attempt's log for a viewer."""

    connection: Connection
    uid: str
    replica: str
    attempt: int

    def request(self, offset: int, *, follow: bool = False) -> ReadLogRequest:
        return ReadLogRequest(
            job=JobRef(uid=self.uid),
            replica=self.replica,
            attempt=self.attempt,
            offset=offset,
            follow=follow,
        )

    async def _chunk_at(self, offset: int) -> LogChunk:
        method, request = self.connection.jobs.ReadLog, self.request(offset)
        async with aclosing(self.connection.stream(method, lambda: request, persist=False)) as read:
            return await anext(read, LogChunk())

    async def tail_offset(self) -> int:
        """0 if a full disk lost the whole tail, so that the page shows what came before it."""
        offset = max((await self._chunk_at(0)).log_size - TAIL_CHARACTERS, 0)
        return offset if offset and (await self._chunk_at(offset)).data else 0

    async def start(self) -> bytes:
        """The log's first lines."""
        data = (await self._chunk_at(0)).data[:START_BYTES]
        return data[: data.rfind(b"\n") + 1] or data


async def log_feed(viewer: Viewer, request: Json) -> None:
    uid, replica = text_field(request, "uid"), text_field(request, "replica")
    attempt = request.get("attempt")
    if not (type(attempt) is int and 0 <= attempt < 2**32):
        raise GangerError(Reason.INVALID_ARGUMENT, "the attempt must be a whole number")
    log = _Log(viewer.client.connection, uid, replica, attempt)
    unsent, grown = "", ThrottledEvent()
    # With this, what is sent replaces the page's text. If `cut`, the log's `start` and a number of
    # `skipped` bytes come before it.
    afresh: Json = {}

    async def read() -> None:
        nonlocal unsent, afresh
        reading = log.request(await log.tail_offset(), follow=True)
        await viewer.reached("log")
        unsent, afresh, start, skipping = "", {"cut": False}, b"", reading.offset > 0
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        async with aclosing(one_log(log.connection, reading, persist=False)) as pieces:
            async for data, missing_bytes in pieces:
                if skipping and missing_bytes:
                    continue
                text = decoder.decode(data)
                if skipping or len(unsent) + len(text) > TAIL_CHARACTERS:
                    start, skipping = start or await log.start(), False
                    unsent = _last_lines(unsent + text)
                    before = max(reading.offset - len(unsent.encode()), 0)
                    afresh = {"cut": True, "start": start[:before].decode(errors="replace")}
                    afresh["skipped"] = max(before - len(start), 0)
                else:
                    unsent += text
                grown.set()

    async def send() -> None:
        nonlocal unsent, afresh
        while True:
            await grown.wait()
            if unsent:
                parts, unsent, afresh = {"text": unsent, **afresh}, "", {}
                await viewer.send(**parts)

    await together(viewer.keep("log", read), send())


def _last_lines(text: str) -> str:
    tail = text[-TAIL_CHARACTERS:]
    return tail[tail.find("\n", 0, min(START_BYTES, len(tail) - 1)) + 1 :]
