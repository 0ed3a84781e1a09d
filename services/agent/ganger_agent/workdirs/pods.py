"""Sends a snapshot into a pod, as a tar archive for a command in its first init container.

So the pod needs no credentials, and no way to reach the head.
"""

import asyncio
import os
import stat
import tarfile
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing
from pathlib import Path

from ganger.duplex import input_pieces
from ganger.errors import GangerError
from ganger.snapshots.listing import IMAGE_PATH, PIECE_BYTES, POD_CONTAINER, POD_READY_FILE
from ganger.v1.snapshot_pb2 import Snapshot
from ganger.v1.task_pb2 import ExecCommand, ExecInput, ExecOutput, Task
from ganger_agent.keeper.spawn import StartError
from ganger_agent.workdirs import trees
from ganger_agent.workdirs.cache import Cache
from ganger_agent.workdirs.kept import Kept
from ganger_common.storage.snapshots import SnapshotStore, pieces

Run = Callable[[str, ExecCommand, AsyncIterator[ExecInput]], AsyncGenerator[ExecOutput, None]]
"""Runs a command in the container of this name."""
RETRY_SECONDS = 1.0
_LAST = f"{POD_READY_FILE}.sent"
"""Tar would take an archive that was cut between two files for a whole one."""
_UNPACK = f"cd {IMAGE_PATH} && tar -xof - && mv {_LAST} {POD_READY_FILE}"
_FIRST_SIGNAL_CODE = 128
_LAST_WORDS_BYTES = 300


async def fill_pod(
    task: Task,
    cache: Cache,
    kept: Kept,
    run: Run,
    is_waiting: Callable[[], bool],
    say: Callable[[str], None],
) -> None:
    """Tries for as long as the init container waits. Raises StartError, or the agent's OSError."""
    async with cache.fetched(task, say) as (store, snapshot):
        earlier, notice = await kept.earlier(task, say)
        while is_waiting():
            try:
                if await _send(run, _archive(store, snapshot, earlier, notice)):
                    break
            except GangerError as error:
                say(f"its files cannot be sent yet: {error}")
            await asyncio.sleep(RETRY_SECONDS)


async def _send(run: Run, archive: Iterator[bytes]) -> bool:
    """Returns whether it is known to have arrived."""

    async def inputs() -> AsyncIterator[ExecInput]:
        while data := await asyncio.to_thread(_next_piece, archive):
            for piece in input_pieces(ExecInput(stdin=data)):
                yield piece
        yield ExecInput(close_stdin=True)

    said = b""
    command = ExecCommand(command=["/bin/sh", "-c", _UNPACK])
    async with aclosing(run(POD_CONTAINER, command, inputs())) as outputs:
        async for output in outputs:
            said = (said + output.stderr)[-_LAST_WORDS_BYTES:]
            # The command counts as killed if the container ends first, or the connection breaks.
            if 0 < output.exit_code < _FIRST_SIGNAL_CODE:
                cause = said.decode(errors="replace").strip()
                raise StartError(f"cannot unpack its files with the image's tar: {cause}")
    return output.exit_code == 0


def _next_piece(archive: Iterator[bytes]) -> bytes:
    piece = bytearray()
    while len(piece) < PIECE_BYTES and (data := next(archive, None)) is not None:
        piece += data
    return bytes(piece)


def _written(top: Path, is_folder: dict[bytes, bool]) -> Iterator[bytes]:
    """What an earlier attempt left. Each name is noted in `is_folder`."""
    for path in trees.walk(top):
        member, found = tarfile.TarInfo(str(path.relative_to(top))), path.lstat()
        if member.name.partition("/")[0] in (POD_READY_FILE, _LAST):
            continue
        member.mode, member.mtime = stat.S_IMODE(found.st_mode), int(found.st_mtime)
        if stat.S_ISLNK(found.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)  # noqa: PTH115
        elif stat.S_ISDIR(found.st_mode):
            member.type = tarfile.DIRTYPE
        else:
            member.size = found.st_size
        is_folder[os.fsencode(member.name)] = member.isdir()
        yield member.tobuf(tarfile.GNU_FORMAT)
        if member.size:
            yield from pieces([path])
            yield bytes(-member.size % tarfile.BLOCKSIZE)


def _archive(
    store: SnapshotStore, snapshot: Snapshot, earlier: Path | None, notice: str
) -> Iterator[bytes]:
    is_folder: dict[bytes, bool] = {}
    if earlier:
        yield from _written(earlier, is_folder)
    # A node whose clock is a little behind would warn of each file.
    made = int(time.time()) - 60
    for entry in snapshot.entries:
        parts = entry.path.split(b"/")
        above = (b"/".join(parts[:count]) for count in range(1, len(parts)))
        if entry.path in is_folder or not all(is_folder.get(each, True) for each in above):
            continue
        member = tarfile.TarInfo(os.fsdecode(entry.path))
        member.size, member.mtime, member.linkname = entry.size, made, os.fsdecode(entry.target)
        member.mode = 0o644 if entry.digest and not entry.executable else 0o755
        if not entry.digest:
            member.type = tarfile.SYMTYPE if entry.target else tarfile.DIRTYPE
        yield member.tobuf(tarfile.GNU_FORMAT)
        if entry.size:
            yield from pieces([store.file(entry)])
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
    # The init container prints it.
    last, text = tarfile.TarInfo(_LAST), f"ganger: {notice}\n".encode() if notice else b""
    last.size, last.mtime = len(text), made
    yield last.tobuf(tarfile.GNU_FORMAT) + text + bytes(-len(text) % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
