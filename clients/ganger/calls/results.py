"""Calls that fetch what a job has made."""

import asyncio
import os
import posixpath
import queue
from contextlib import aclosing
from pathlib import Path

from ganger.connection import Connection
from ganger.errors import GangerError, Reason, invalid
from ganger.jobs.references import JobName, JobNames, each_job, job_ref, replica_name
from ganger.jobs.unpacking import Copied, Unpacking
from ganger.v1 import jobs_pb2
from ganger.v1.job_pb2 import Replica
from ganger.values import arguments
from ganger.values.arguments import PathName

_MOST_REMARKS = 20
_QUEUED = 4


class _CutShortError(Exception):
    pass


class _Transfer:
    """Hands an archive's pieces to the thread that unpacks them.

    That thread never waits for the event loop, which after Ctrl-C may stop at any moment.
    """

    def __init__(self, target: Path) -> None:
        self._loop = asyncio.get_running_loop()
        self._pieces: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._room = asyncio.Semaphore(_QUEUED)
        self._abandoned = False
        self._unpacked = self._loop.run_in_executor(None, self._unpack, target)
        self._unpacked.add_done_callback(lambda _: self._room.release())

    def _unpack(self, target: Path) -> Copied:
        try:
            return Unpacking(target, self._receive).run()
        except (_CutShortError, GangerError):
            if not self._abandoned:
                raise
            return Copied(target)  # Nobody is left to hear of it.

    def _receive(self) -> bytes:
        data = self._pieces.get()
        if self._abandoned:
            raise _CutShortError
        if data:
            self._loop.call_soon_threadsafe(self._room.release)
        else:
            self._pieces.put(data)  # The end may be read more than once.
        return data

    async def put(self, data: bytes) -> None:
        await self._room.acquire()
        if self._unpacked.done():
            self._unpacked.result()
        self._pieces.put(data)

    async def finish(self) -> Copied:
        self._pieces.put(b"")
        return await asyncio.shield(self._unpacked)

    async def abandon(self) -> None:
        """Returns once the hidden folder has gone."""
        self._abandoned = True
        self._pieces.put(b"")
        await asyncio.gather(asyncio.shield(self._unpacked), return_exceptions=True)


def host_path(name: str, value: PathName | None) -> str:
    """A path on a job's host, where this machine's home and folders mean nothing."""
    if value is None:
        return ""
    arguments.path(name, value)
    return arguments.text(name, os.fsdecode(value))


def _target(path: str, destination: PathName) -> Path:
    """Where the copy goes, as with `cp -r`."""
    place = arguments.path("destination", destination)
    arguments.text("destination", str(place))
    place = Path(os.path.realpath(place))
    name = posixpath.basename(path.rstrip("/"))
    if not os.fspath(destination):
        raise invalid("the destination is empty: give . for the current folder")
    if not place.parent.is_dir():
        raise invalid(f"cannot write {place}: there is no folder {place.parent}")
    if name in ("", ".", "..", "~"):
        return place
    return place / name if place.is_dir() or os.fsdecode(destination).endswith("/") else place


class ResultCalls:
    """Part of `AsyncClient`."""

    connection: Connection

    async def copy(
        self,
        job: JobName,
        path: PathName,
        destination: PathName = ".",
        *,
        replica: Replica | str = "",
        attempt: int | None = None,
    ) -> Copied:
        """Fetch a file or a folder from a running or finished job, as `cp -r` would.

        A relative `path` starts in the job's working directory. If the job's account may not read
        part of a folder, the rest is copied and then this raises.
        """
        request = jobs_pb2.ReadFilesRequest(
            job=job_ref(job),
            replica=replica_name(replica),
            attempt=arguments.optional(arguments.whole, "attempt", attempt),
            path=host_path("path", path),
        )
        copied, omissions = await self._fetch(request, _target(request.path, destination))
        if omissions:
            lines = "\n  ".join(omissions)
            message = f"{copied.path} lacks what the job's account cannot read:\n  {lines}"
            raise GangerError(Reason.FORBIDDEN, message)
        return copied

    async def keep_logs(self, jobs: JobNames) -> bool:
        """Have the head copy these finished jobs' logs now. Returns whether it has them all."""
        request = jobs_pb2.KeepLogsRequest(jobs=map(job_ref, each_job(jobs)))
        return not (await self.connection.call(self.connection.jobs.KeepLogs, request)).missing

    async def _fetch(
        self, request: jobs_pb2.ReadFilesRequest, target: Path
    ) -> tuple[Copied, list[str]]:
        transfer, afresh = None, True
        warnings: list[str] = []
        omissions: list[str] = []

        def ask() -> jobs_pb2.ReadFilesRequest:
            """A stream that broke begins again, since the files may have changed meanwhile."""
            nonlocal afresh
            afresh = True
            return request

        chunks = self.connection.stream(self.connection.jobs.ReadFiles, ask, persist=False)
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    if afresh or transfer is None:
                        if transfer is not None:
                            await transfer.abandon()
                        target.parent.mkdir(exist_ok=True)
                        transfer, afresh, warnings, omissions = _Transfer(target), False, [], []
                    if chunk.data:
                        await transfer.put(chunk.data)
                    for remarks, text in ((warnings, chunk.warning), (omissions, chunk.omission)):
                        if text and len(remarks) <= _MOST_REMARKS:
                            remarks.append(text)
            if transfer is None:
                raise GangerError(Reason.INTERNAL, "the host sent nothing")
            copied = await transfer.finish()
        except OSError as error:
            message = f"cannot write {target}: {error.strerror}"
            raise GangerError(Reason.STORAGE_FAILED, message) from None
        finally:
            if transfer is not None:
                await transfer.abandon()
        copied.warnings[:0] = warnings
        return copied, omissions
