import sqlite3
import stat
import tarfile
import threading
from contextlib import closing

import pytest

import ganger
from ganger import Reason
from ganger.invitations import read_invitation
from ganger.v1.job_pb2 import JOB_STATE_RUNNING, JOB_STATE_SUSPENDED
from ganger_cli.admin.join import join
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.settings import SERVICES
from tests.cluster import alive, until
from tests.operations.head import Head, command, refused


def gated(folder, name, head, **options):
    """A job that notes each of its starts, and ends when told to."""
    script = f"echo $$ >> {folder}/{name}; until [ -e {folder}/{name}.go ]; do sleep 0.05; done"
    return head.submit(script, name=name, **options)


def starts(folder, name):
    return (folder / name).read_text().split() if (folder / name).exists() else []


def grant_ids(head):
    return {tenant.grant_id for tenant in head.client.get_node("gpu-0").tenants}


def task_ids(job):
    return {attempt.status.task_id for attempt in job.replicas[0].attempts}


def test_a_restore_keeps_what_runs_and_reruns_nothing_unasked(tmp_path):
    with Head(tmp_path) as head:
        join(read_invitation(head.invitation), "gpu-0", tmp_path / "gpu-0")
        head.agent("gpu-0")
        client, archive = head.client, tmp_path / "backup.tar.gz"
        long, short = (gated(tmp_path, n, head, resources={"vcores": 8}) for n in ("long", "short"))
        for job in (long, short):
            head.until_state(job, JOB_STATE_RUNNING)
        queued = gated(tmp_path, "queued", head, resources={"vcores": 8})
        leaver = head.config_for("leaver")
        command("backup", archive, "--dir", head.directory)
        assert stat.S_IMODE(archive.stat().st_mode) == 0o600

        for job in (short, queued):
            (tmp_path / f"{job.name}.go").touch()
            assert ganger.succeeded(client.wait(job))
        spent_tasks = task_ids(client.get(queued))
        later = gated(tmp_path, "later", head)
        [stale] = until(lambda: starts(tmp_path, "later"))
        spent_grants = grant_ids(head)
        client.revoke_tokens(users=["leaver"])
        with refused(Reason.WRONG_STATE, "stop all three"):
            command("restore", archive, "--dir", head.directory, "--replace")
        head.stop(*SERVICES)
        with refused(Reason.ALREADY_EXISTS, "--replace"):
            command("restore", archive, "--dir", head.directory)
        said = command("restore", archive, "--dir", head.directory, "--replace").stdout
        assert "Unfinished jobs: 3" in said
        head.start(*SERVICES)

        for job in (short, queued):
            head.until_state(job, JOB_STATE_SUSPENDED)
            assert any("restored from a backup" in event.message for event in client.events(job))
        until(lambda: not alive(int(stale)) and head.ready("gpu-0"), "the later job to be stopped")
        with refused(Reason.NOT_FOUND):
            client.get(later)
        with ganger.Client(leaver) as gone, refused(Reason.BAD_TOKEN):
            gone.list_jobs()
        assert [len(starts(tmp_path, name)) for name in ("long", "short", "queued")] == [1, 1, 1]

        (tmp_path / "queued.go").unlink()
        client.resume(queued)
        assert task_ids(head.until_state(queued, JOB_STATE_RUNNING)).isdisjoint(spent_tasks)
        assert max(grant_ids(head)) > max(spent_grants)
        for job in (long, queued):
            (tmp_path / f"{job.name}.go").touch()
            assert ganger.succeeded(client.wait(job))
        assert [len(starts(tmp_path, name)) for name in ("long", "short", "queued")] == [1, 1, 2]


def test_the_three_databases_are_copied_at_one_instant(tmp_path):
    command("init", "--dir", tmp_path)
    (tmp_path / "nodes.db").unlink()
    paths, done = [*map(ClusterDir.load(tmp_path).database, SERVICES)], threading.Event()
    writers = [sqlite3.connect(path, check_same_thread=False, timeout=60) for path in paths]
    for writer in writers:
        writer.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
            "CREATE TABLE origin AS SELECT 0 AS step"
        )

    def pass_news_along():
        while not done.wait(0.0001):
            for writer in writers:
                writer.executescript("UPDATE origin SET step = step + 1")

    def step_in(backup, name):
        with tarfile.open(backup) as tar:
            (tmp_path / "copy").write_bytes(tar.extractfile(name).read())
        with closing(sqlite3.connect(tmp_path / "copy")) as copy:
            return copy.execute("SELECT step FROM origin").fetchone()[0]

    (thread := threading.Thread(target=pass_news_along)).start()
    try:
        for backup in (tmp_path / f"{number}.tar.gz" for number in range(5)):
            command("backup", backup, "--dir", tmp_path)
            first, second, third = (step_in(backup, path.name) for path in paths)
            assert first >= second >= third >= first - 1
    finally:
        done.set()
        thread.join()
        for writer in writers:
            writer.close()
    assert third > 0


@pytest.fixture
def archive(head, tmp_path):
    command("backup", tmp_path / "backup.tar.gz", "--dir", head.directory)
    return tmp_path / "backup.tar.gz"


def test_a_backup_makes_a_whole_directory_on_a_new_host(head, archive, tmp_path):
    with refused(Reason.ALREADY_EXISTS):
        command("backup", archive, "--dir", head.directory)
    done = command("restore", archive, "--dir", tmp_path / "new")
    assert f"ganger tokens recover --dir {tmp_path}/new --keep hosts" in done.stdout
    for name in ("signing.key", "cluster.toml", "tls/ca.key", "tls/server.crt"):
        assert (tmp_path / "new" / name).read_bytes() == (head.directory / name).read_bytes()
    assert (tmp_path / "new/systemd/ganger-jobs.service").exists()


def test_a_bad_archive_changes_nothing(archive, tmp_path):
    home, whole = tmp_path / "home", archive.read_bytes()
    command("restore", archive, "--dir", home)
    with closing(sqlite3.connect(home / "jobs.db")) as database:
        database.execute("PRAGMA user_version = 999")
    with tarfile.open(tmp_path / "newer", "w:gz") as tar:
        for path in home.iterdir():
            tar.add(path, path.name)
        tar.add(home / "signing.key", "../escaped")
    with tarfile.open(tmp_path / "other", "w:gz") as tar:
        tar.add(home / "cluster.toml", "cluster.toml")
    (tmp_path / "short").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "flipped").write_bytes(whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:])
    before = {path: path.is_file() and path.read_bytes() for path in home.iterdir()}
    for name, reason, words in [
        ("newer", Reason.WRONG_STATE, "newer Ganger"),
        ("other", Reason.INVALID_FILE, "not a backup"),
        ("short", Reason.INVALID_FILE, "damaged"),
        ("flipped", Reason.INVALID_FILE, "damaged"),
        ("missing", Reason.INVALID_FILE, "No such file"),
    ]:
        with refused(reason, words):
            command("restore", tmp_path / name, "--dir", home, "--replace")
    assert {path: path.is_file() and path.read_bytes() for path in home.iterdir()} == before
