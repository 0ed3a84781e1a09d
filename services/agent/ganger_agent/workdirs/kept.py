"""What pods wrote in their copies of snapshots, kept in the agent's directory.

Each replica has a folder, with a record that names the one tree in it that is whole. A new tree
counts only once the record has been replaced, so an agent may be killed at any moment.
"""

import asyncio
import hashlib
import io
import shutil
import tarfile
import tempfile
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn

import msgspec

from ganger.config import ClientConfig
from ganger.errors import GangerError
from ganger.units import format_bytes
from ganger.v1.task_pb2 import Task
from ganger_agent.host.disk import remove_tree
from ganger_agent.workdirs import trees
from ganger_agent.workdirs.moving import bring_over
from ganger_common.rpc.threads import to_its_end
from ganger_common.storage.snapshots import SnapshotStore, room_for, store_name

MOST_BYTES, MOST_ENTRIES = 16 * 2**30, 200_000
"""Of one pod's copy."""
SPARE_BYTES = 256 * 2**20
"""What is left free on the agent's disk."""
DISK_SHARE = 0.5
"""Once all that is kept takes more of the disk, the oldest goes."""
SWEEP_SECONDS = 30.0
NOT_FINAL = "as it was when its pod was told to stop, and lacks what was written after that"
_RECORD, _OWN = "record", (-1, -1)
_MOST_READ_BYTES = 2**20


class NotKeptError(Exception):
    """Another try would fare no better."""


class Record(msgspec.Struct):
    task_id: str
    began_from: str
    """The last attempt that ran before that task, which may itself not have come to run."""
    tree: str
    size: int
    final: bool
    """The task's main container had ended when it was read."""


def key_of(task: Task) -> str:
    """The same for each attempt of a replica, and never for two users."""
    name = task.workdir.name or task.id
    return hashlib.sha256(f"{task.user}\0{name}".encode()).hexdigest()[:32]


class Kept:
    """Stores, finds and removes what pods wrote in their working directories."""

    def __init__(
        self, directory: Path, config: ClientConfig, has_log: Callable[[str], bool]
    ) -> None:
        self._directory = directory
        self._home = directory / "kept-workdirs"
        self._config = config
        self._has_log = has_log

    def find(self, key: str) -> tuple[Path, Record] | None:
        with suppress(OSError, msgspec.DecodeError):
            record = msgspec.json.decode((self._home / key / _RECORD).read_bytes(), type=Record)
            return self._home / key / record.tree, record
        return None

    def spool(self, task: Task) -> IO[bytes]:
        """A file for an archive that is on its way."""
        return tempfile.TemporaryFile(dir=self._folder(task))

    def append(self, spool: IO[bytes], data: bytes) -> None:
        self._require_room(spool.tell() + len(data), len(data))
        spool.write(data)

    def store(self, task: Task, spool: IO[bytes], *, final: bool) -> None:
        """In place of what was kept before. Raises NotKeptError or OSError."""
        spool.flush()
        tree = self._folder(task) / uuid.uuid4().hex
        try:
            with _Archive(spool.fileno(), closefd=False) as file:
                file.seek(0)
                with tarfile.open(fileobj=file, mode="r:") as archive:
                    size = _survey(archive)
                    self._require_room(size, size)
                    tree.mkdir()
                    trees.extract(tree, archive, _OWN)
            with suppress(FileNotFoundError):
                snapshots = SnapshotStore(self._directory, store_name(task.user))
                trees.remove_unchanged(tree, snapshots.listing(task.workdir.snapshot_id))
            _commit(tree, task.id, task.workdir.earlier.task_id, final)
        except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
            raise NotKeptError(f"what the pod sent is not sound: {error}") from None
        finally:
            self._tidy(task)

    async def earlier(self, task: Task, say: Callable[[str], None]) -> tuple[Path | None, str]:
        """What a task goes on with, and what to begin its log with. Raises OSError."""
        if not task.workdir.HasField("earlier"):
            return None, task.workdir.notice
        wanted, notice = task.workdir.earlier.task_id, task.workdir.notice
        found = self.find(key_of(task))
        if not self._has_log(wanted) and not (found and found[1].task_id == wanted):
            tree = self._folder(task) / uuid.uuid4().hex
            try:
                await bring_over(self._config, task, tree, _OWN, say)
                await to_its_end(_commit, tree, wanted, "", True)
            except GangerError as error:
                notice += f". It could not be brought here: {error}"
            finally:
                await to_its_end(self._tidy, task)
        if (found := self.find(key_of(task))) is None:
            return None, notice
        tree, record = found
        if wanted not in (record.task_id, record.began_from):
            return tree, f"{notice}. It has what another attempt left"
        return tree, "" if record.final else f"its working directory is {NOT_FINAL}"

    async def tend(self, live: Callable[[], Iterable[Task]]) -> NoReturn:
        while True:
            await self.sweep(live)
            await asyncio.sleep(SWEEP_SECONDS)

    async def sweep(self, live: Callable[[], Iterable[Task]]) -> None:
        for folder, seen in await asyncio.to_thread(self._unwanted):
            in_use = {key_of(task) for task in live() if task.HasField("workdir")}
            if folder.name not in in_use and self.find(folder.name) == seen:
                # Out of the way first, for the replica may start again meanwhile.
                await to_its_end(remove_tree, folder.rename(self._home / uuid.uuid4().hex))

    def _unwanted(self) -> list[tuple[Path, tuple[Path, Record] | None]]:
        unwanted, room = [], shutil.disk_usage(self._directory).total * DISK_SHARE
        for folder in sorted(self._home.glob("*"), key=lambda each: -each.stat().st_mtime):
            found = self.find(folder.name)
            if found and self._has_log(found[1].task_id) and found[1].size <= room:
                room -= found[1].size
            else:
                unwanted.append((folder, found))
        return unwanted

    def _folder(self, task: Task) -> Path:
        self._home.mkdir(mode=0o700, exist_ok=True)
        (folder := self._home / key_of(task)).mkdir(exist_ok=True)
        return folder

    def _tidy(self, task: Task) -> None:
        found = self.find(key_of(task))
        for each in self._folder(task).iterdir():
            if each.is_dir() and not (found and found[0] == each):
                remove_tree(each)

    def _require_room(self, whole: int, more: int) -> None:
        if whole > MOST_BYTES:
            raise NotKeptError(f"it holds more than the limit of {format_bytes(MOST_BYTES)}")
        if shutil.disk_usage(self._directory).free - more < SPARE_BYTES:
            raise NotKeptError("the agent's disk has no room for it")


class _Archive(io.FileIO):
    def read(self, size: int | None = -1) -> bytes:
        """Tarfile reads a header into memory, however long that claims to be."""
        if size is None or not 0 <= size <= _MOST_READ_BYTES:
            raise tarfile.TarError("a header is too long")
        return super().read(size)


def _survey(archive: tarfile.TarFile) -> int:
    """Returns the room that it takes. Hard links become files of their own."""
    files: dict[str, tarfile.TarInfo] = {}
    size = 0
    for count, member in enumerate(archive):
        if count >= MOST_ENTRIES:
            raise NotKeptError(f"it holds more than the limit of {MOST_ENTRIES:,} files")
        if member.size < 0 or len(member.name) + len(member.linkname) > 2 * 4096:
            raise tarfile.TarError("a header is out of range")
        if member.islnk() and (first := files.get(member.linkname)):
            member.type, member.size = tarfile.REGTYPE, first.size
            member.offset_data, member.sparse = first.offset_data, first.sparse
        if member.isreg():
            files[member.name] = member
        member.mode |= 0o400  # The agent must read it again.
        size += room_for(member.size)
    return size


def _commit(tree: Path, task_id: str, began_from: str, final: bool) -> None:
    size = sum(room_for(each.lstat().st_size) for each in trees.walk(tree))
    spare = tree.with_name(f"{_RECORD}+spare")
    spare.write_bytes(msgspec.json.encode(Record(task_id, began_from, tree.name, size, final)))
    spare.replace(tree.with_name(_RECORD))
