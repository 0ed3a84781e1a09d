"""What an agent keeps of pods' working directories, whatever the pods send."""

import io
import subprocess
import tarfile

import pytest

from ganger.snapshots.listing import POD_ENDED_FILE, POD_HOLD_SECONDS
from ganger.v1.task_pb2 import Task
from ganger_agent.workdirs import kept as module
from ganger_agent.workdirs.kept import Kept, NotKeptError, key_of
from ganger_jobs.runtimes.kubernetes.workdir import _HOLD
from tests.cluster import until


def task(number, user="ann", name="t"):
    workdir = {"name": name, "snapshot_id": "0" * 64}
    if number:
        workdir |= {"earlier": {"task_id": f"{name}{number - 1}"}, "notice": "without"}
    return Task(id=f"{name}{number}", user=user, workdir=workdir)


def archive(*members):
    """Each is a name, and a file's content or a link's type and target."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


def store(kept, whose, data):
    with kept.spool(whose) as spool:
        kept.append(spool, data)
        kept.store(whose, spool, final=True)


@pytest.fixture
def logs():
    return {"t0", "t1", "u0"}


@pytest.fixture
def kept(tmp_path, logs):
    (tmp_path / "agent").mkdir()
    return Kept(tmp_path / "agent", None, logs.__contains__)


async def test_the_next_attempt_gets_it_and_no_other_user_does(kept):
    store(kept, task(0), archive(("./a", b"1"), ("./b", (tarfile.LNKTYPE, "./a"))))
    tree, notice = await kept.earlier(task(1), print)
    assert ((tree / "a").read_text(), (tree / "b").read_text(), notice) == ("1", "1", "")
    assert await kept.earlier(task(1, "bob"), print) == (None, "without")
    assert await kept.earlier(task(2), print) == (tree, "without. It has what another attempt left")


@pytest.mark.parametrize(
    "data",
    [
        archive(("../../../../out", b"x")),
        archive(("link", (tarfile.SYMTYPE, "../../../..")), ("link/out", b"x")),
        archive(("cut", bytes(5000)))[:2000],
        archive(("x" * 2**21, b"")),
        archive(("large", bytes(2**22))),
        archive(*((str(number), b"") for number in range(11))),
        b"",
    ],
    ids=["up", "link", "cut", "header", "bytes", "files", "empty"],
)
def test_a_bad_archive_changes_nothing(kept, tmp_path, monkeypatch, data):
    monkeypatch.setattr(module, "MOST_BYTES", 2**22)
    monkeypatch.setattr(module, "MOST_ENTRIES", 10)
    store(kept, task(0), archive(("model", b"good")))
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises((NotKeptError, OSError)):
        store(kept, task(1), data)
    assert sorted(tmp_path.rglob("*")) == before
    assert kept.find(key_of(task(0)))[1].task_id == "t0"


async def test_it_goes_with_its_log_or_for_room_but_not_while_in_use(kept, logs, monkeypatch):
    first, second = task(0), task(0, name="u")
    for each in first, second:
        store(kept, each, archive(("model", b"good")))
    logs.remove("t0")
    await kept.sweep(lambda: [task(1)])
    assert kept.find(key_of(first))
    await kept.sweep(list)
    assert not kept.find(key_of(first)) and kept.find(key_of(second))
    monkeypatch.setattr(module, "DISK_SHARE", 0)
    await kept.sweep(list)
    assert not kept.find(key_of(second))


def test_a_sidecar_that_no_agent_releases_ends_by_itself(tmp_path):
    script = _HOLD.replace(POD_ENDED_FILE.rpartition("/")[0], str(tmp_path))
    script = script.replace(str(POD_HOLD_SECONDS), "0.2").replace("sleep 5", "sleep 0.1")
    script = script.replace("TERM;", f"TERM; : > {tmp_path}/began;")
    with subprocess.Popen(["sh", "-c", script]) as sidecar:
        until((tmp_path / "began").exists, "its start")
        sidecar.terminate()
        assert sidecar.wait(20) == 0
    assert (tmp_path / "ended").exists()
