"""The copies of snapshots on this host. Each lasts as long as the log of any task that ran in it.

Beside a copy is its record, which only the agent can write.
"""

import asyncio
import os
import sys
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn
from weakref import WeakValueDictionary

import msgspec

from ganger.errors import GangerError
from ganger.snapshots.listing import HOST_PATH, WORKDIR
from ganger.v1.agent_pb2 import Assignment
from ganger.v1.snapshot_pb2 import Snapshot
from ganger.v1.task_pb2 import Task
from ganger_agent.host.disk import remove_tree
from ganger_agent.keeper.spawn import StartError
from ganger_agent.keeper.system import linux
from ganger_agent.workdirs import trees
from ganger_agent.workdirs.cache import Cache
from ganger_agent.workdirs.moving import bring_over
from ganger_common.rpc.threads import to_its_end
from ganger_common.storage.snapshots import SnapshotStore, room_for

FOLDER = "workdirs"
ENDED_BYTES = 4 * 2**30
"""Of snapshots' files in copies that no task uses. Beyond it the oldest keep only what is new."""
SWEEP_SECONDS = 10.0
_RECORD, _DRAFT, _LISTING, _REPLACED = "+record", "+draft", "+listing", "+replaced"
"""No task's id has a plus."""


class _Record(msgspec.Struct):
    user: str
    snapshot_id: str
    tasks: list[str]
    size: int = 0
    """Of the snapshot's files in it. Zero once those that were unchanged have been removed."""
    boot_id: str = ""
    """When they were written."""


class Copies:
    """Makes the copies of snapshots that tasks run in, and removes those no longer needed."""

    def __init__(
        self, directory: Path, cache: Cache, live: Container[str], has_log: Callable[[str], bool]
    ) -> None:
        self._home = directory / FOLDER
        self._cache = cache
        self._live = live
        self._has_log = has_log
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._made = asyncio.Event()

    def path(self, task: Task) -> Path:
        name = task.workdir.name or task.id
        if not task.id.startswith(name):
            raise StartError("the name of a task's workdir must be the start of the task's id")
        return self._home / name

    async def make(self, task: Task, owner: trees.Owner, say: Callable[[str], None]) -> str:
        """Or go on with an earlier attempt's. Returns what to begin the task's log with.

        Raises StartError or OSError.
        """
        path = self.path(task)
        async with self._cache.fetched(task, say) as (store, snapshot), self._lock(path):
            self._made.set()
            await to_its_end(_make, path, task, snapshot, store, owner)
            if not task.workdir.HasField("earlier"):
                return task.workdir.notice
            draft = Path(f"{path}{_DRAFT}")
            try:
                omissions = await bring_over(self._cache.config, task, draft, owner, say)
                await to_its_end(trees.unpack, draft, snapshot, store, owner)
                await to_its_end(_exchange, path, draft)
            except GangerError as error:
                return f"{task.workdir.notice}. It could not be brought here: {error}"
            finally:
                await to_its_end(remove_tree, draft)
        less = f", less {'; '.join(omissions)}" if omissions else ""
        return f"its working directory was brought from {task.workdir.earlier.node}{less}"

    async def tend(self) -> NoReturn:
        while True:
            self._made.clear()
            if not await self.sweep():
                await self._made.wait()
            await asyncio.sleep(SWEEP_SECONDS)

    async def sweep(self) -> bool:
        """Returns whether there are any copies."""
        records, room = await asyncio.to_thread(self._survey), ENDED_BYTES
        for path, record, has_log in records:
            if any(id_ in self._live for id_ in record.tasks):
                continue
            room -= record.size * has_log
            if not has_log or (record.size and room < 0):
                async with self._lock(path):
                    await to_its_end(_reduce, path, record, has_log)
        await self._cache.keep_within_budget()
        return bool(records)

    def _lock(self, path: Path) -> asyncio.Lock:
        return self._locks.setdefault(path.name, asyncio.Lock())

    def _survey(self) -> list[tuple[Path, _Record, bool]]:
        """The last to be used comes first."""
        found = []
        for file in sorted(self._home.glob(f"*{_RECORD}"), key=os.path.getmtime, reverse=True):
            if record := _read(path := Path(str(file).removesuffix(_RECORD))):
                found.append((path, record, any(map(self._has_log, record.tasks))))
        return found


def written_copies(directory: Path) -> Iterator[Path]:
    """Of an agent that has stopped: the copies that tasks wrote to, with only what they wrote."""
    for file in sorted((directory / FOLDER).glob(f"*{_LISTING}")):
        path = Path(str(file).removesuffix(_LISTING))
        trees.remove_unchanged(path, Snapshot.FromString(file.read_bytes()))
        files = (each for each in path.rglob("*") if each.is_file() and not each.is_symlink())
        if any(each.parent.name != "__pycache__" for each in files):
            yield path


def placed(assignment: Assignment, path: Path, default_path: str) -> Assignment:
    """With the copy's path wherever the task stands for it."""
    host_path = f"{default_path}:{Path(sys.executable).parent}"

    def fill(text: str) -> str:
        return text.replace(WORKDIR, str(path)).replace(HOST_PATH, host_path)

    result = Assignment.FromString(assignment.SerializeToString())
    task = result.task
    for container in (*task.init_containers, *task.containers):
        for mention in (each for script in container.scripts for each in script.mentions):
            word = "".join(container.command[mention.argument : mention.argument + 1])
            mention.offset = len(fill(word[: mention.offset]))
        container.command[:] = [*map(fill, container.command)]
        container.env.update({name: fill(value) for name, value in container.env.items()})
        container.working_directory = fill(container.working_directory)
        for mount in container.mounts:
            mount.host_path, mount.path = fill(mount.host_path), fill(mount.path)
    return result


def _make(
    path: Path, task: Task, snapshot: Snapshot, store: SnapshotStore, owner: trees.Owner
) -> None:
    path.parent.mkdir(exist_ok=True)
    path.parent.chmod(0o711)
    id_, boot_id = task.workdir.snapshot_id, linux.boot_id()
    record = _read(path) or _Record(task.user, id_, [])
    if (record.user, record.snapshot_id) != (task.user, id_):
        raise StartError(f"the node has a workdir {path.name} of another user or snapshot")
    record.tasks = [*dict.fromkeys([*record.tasks, task.id])]
    _write(path, record)
    with suppress(FileExistsError):
        os.link(store.listing_file(id_), f"{path}{_LISTING}")
    if not path.exists():
        remove_tree(draft := Path(f"{path}{_DRAFT}"))
        draft.mkdir(mode=0o700)
        try:
            trees.unpack(draft, snapshot, store, owner)
            os.chown(draft, *owner)
            draft.rename(path)
        finally:
            remove_tree(draft)
    elif not record.size or record.boot_id != boot_id:
        if record.boot_id != boot_id:
            trees.remove_emptied(path, snapshot)
        trees.unpack(path, snapshot, store, owner)
    record.size, record.boot_id = sum(room_for(each.size) for each in snapshot.entries), boot_id
    _write(path, record)


def _exchange(path: Path, draft: Path) -> None:
    """The folder itself stays, for another replica may be in it. What it had is set aside."""
    remove_tree(aside := Path(f"{path}{_REPLACED}"))
    aside.mkdir(mode=0o700)
    for source, target in (path, aside), (draft, path):
        for each in list(source.iterdir()):
            each.rename(target / each.name)
    trees.remove_unchanged(aside, Snapshot.FromString(Path(f"{path}{_LISTING}").read_bytes()))


def _reduce(path: Path, record: _Record, has_log: bool) -> None:
    if _read(path) != record:
        return  # Another attempt has come since.
    if has_log:
        record.size = 0
        _write(path, record)
        with suppress(FileNotFoundError):
            listing = Path(f"{path}{_LISTING}").read_bytes()
            trees.remove_unchanged(path, Snapshot.FromString(listing))
    else:
        for suffix in ("", _DRAFT, _REPLACED):
            remove_tree(f"{path}{suffix}")
        for suffix in (_LISTING, _RECORD):
            Path(f"{path}{suffix}").unlink(missing_ok=True)


def _read(path: Path) -> _Record | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(Path(f"{path}{_RECORD}").read_bytes(), type=_Record)
    return None


def _write(path: Path, record: _Record) -> None:
    (spare := Path(f"{path}+spare")).touch(mode=0o600)
    spare.write_bytes(msgspec.json.encode(record))
    spare.replace(f"{path}{_RECORD}")
