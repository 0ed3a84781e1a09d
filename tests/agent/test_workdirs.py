"""How long the copies of snapshots stay, and that nothing is written outside one."""

import hashlib
import io
import subprocess
import tarfile

import pytest

from ganger.snapshots.listing import IMAGE_PATH, POD_READY_FILE, snapshot_id
from ganger.v1.snapshot_pb2 import Snapshot, SnapshotEntry
from ganger.v1.task_pb2 import ExecOutput, Task
from ganger_agent.keeper.spawn import StartError
from ganger_agent.workdirs import copies, pods, trees
from ganger_agent.workdirs.cache import Cache
from ganger_agent.workdirs.kept import Kept
from ganger_common.storage.snapshots import Receiver, SnapshotStore, store_name

FILES = {b"edited": b"old", b"lib/same": b"same", b"other/same": b"same"}


class Host:
    """Its cache has the snapshot already, so it asks no head."""

    def __init__(self, directory):
        entries = [
            SnapshotEntry(path=path, digest=hashlib.sha256(data).digest(), size=len(data))
            for path, data in FILES.items()
        ]
        store = SnapshotStore(directory, store_name("ann"))
        store.add_listing(serialised := Snapshot(entries=entries).SerializeToString())
        Receiver(store, entries).feed(b"".join(FILES.values()))
        self.id, self.live, self.logs = snapshot_id(serialised), set(), set()
        self.cache = cache = Cache(directory, None)
        self.copies = copies.Copies(directory, cache, self.live, self.logs.__contains__)

    async def start(self, task_id, name="t"):
        task = Task(id=task_id, user="ann", workdir={"snapshot_id": self.id, "name": name})
        self.live.add(task_id)
        self.logs.add(task_id)
        await self.copies.make(task, (-1, -1), print)
        return self.copies.path(task)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


async def test_results_stay_as_long_as_logs_and_only_unchanged_files_make_room(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(copies, "ENDED_BYTES", 0)
    host = Host(tmp_path)
    copy = await host.start("t-0")
    (copy / "edited").write_text("new")
    (copy / "model").write_text("weights")
    await host.copies.sweep()
    assert len(whole := files_in(copy)) == 4
    host.live.clear()
    await host.copies.sweep()
    assert files_in(copy) == {"edited": "new", "model": "weights"}
    assert files_in(await host.start("t-1")) == whole
    host.live.clear()
    host.logs.remove("t-1")
    assert await host.copies.sweep() and copy.exists()
    host.logs.clear()
    await host.copies.sweep()
    assert not list(copy.parent.iterdir())


async def test_links_that_a_task_leaves_are_not_followed(tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "ENDED_BYTES", 0)
    host = Host(tmp_path)
    copy = await host.start("t-0")
    (copy / "lib").rename(outside := tmp_path / "outside")
    (copy / "lib").symlink_to(outside)
    (copy / "edited").unlink()
    (copy / "edited").symlink_to(outside / "made")
    host.live.clear()
    await host.copies.sweep()
    assert files_in(outside) == {"same": "same"}
    (outside / "same").unlink()
    await host.start("t-1")
    assert not files_in(outside)
    with pytest.raises(StartError, match="start of the task's id"):
        await host.start("t-2", name="../outside")


@pytest.mark.parametrize("name", ["../made", "link/made", "dangling"])
def test_an_earlier_copy_cannot_unpack_outside(tmp_path, name):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for link, target in ("link", tmp_path), ("dangling", tmp_path / "made"):
            member = tarfile.TarInfo(link)
            member.type, member.linkname = tarfile.SYMTYPE, str(target)
            archive.addfile(member)
        archive.addfile(tarfile.TarInfo(name))
    (top := tmp_path / "top").mkdir()
    data.seek(0)
    with tarfile.open(fileobj=data) as archive, pytest.raises((tarfile.TarError, OSError)):
        trees.extract(top, archive, (-1, -1))
    assert list(tmp_path.iterdir()) == [top]


async def test_a_pod_is_not_started_by_an_archive_that_was_cut_between_files(tmp_path, monkeypatch):
    """With this host's tar. The tests on Kubernetes have BusyBox's."""
    monkeypatch.setattr(pods, "RETRY_SECONDS", 0)
    host, lengths = Host(tmp_path), [None, 2 * tarfile.BLOCKSIZE]
    (pod := tmp_path / "pod").mkdir()

    async def run(container, command, inputs):
        data, length = b"".join([each.stdin async for each in inputs]), lengths.pop()
        words = [word.replace(IMAGE_PATH, str(pod)) for word in command.command]
        code = subprocess.run(words, input=data[:length], check=False).returncode
        yield ExecOutput(exit_code=137 if length else code)

    task = Task(id="t", user="ann", workdir={"snapshot_id": host.id, "notice": "note"})
    kept = Kept(tmp_path, None, bool)
    await pods.fill_pod(
        task, host.cache, kept, run, lambda: not (pod / POD_READY_FILE).exists(), print
    )
    expected = {path.decode(): data.decode() for path, data in FILES.items()}
    assert files_in(pod) == expected | {POD_READY_FILE: "ganger: note\n"}
