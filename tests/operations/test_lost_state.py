"""A file that is lost or old brings no token back, and stops no task."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import ganger
from ganger import Reason
from ganger.invitations import read_invitation
from ganger.v1.job_pb2 import JOB_STATE_RUNNING
from ganger_cli.admin.join import join
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.settings import SERVICES
from tests.operations.doctor import examine
from tests.operations.head import Head, command, refused
from tests.operations.test_backup import gated, starts


@pytest.fixture
def own(tmp_path):
    with Head(tmp_path) as head:
        yield head


def is_good(directory, config):
    try:
        return bool(ClusterDir.load(directory).token_checker.admit(config.token))
    except ganger.GangerError as error:
        assert "been revoked" in error.message
        return False


def test_either_file_of_the_list_is_enough(own, tmp_path):
    home, stays, leaver = own.directory, own.config_for("ada"), own.config_for("leaver")
    first, second = ClusterDir.load(home).ledger.paths
    shutil.copy(first, tmp_path / "old")
    own.client.revoke_tokens(users=["leaver"])
    for mishap in (
        second.unlink,  # As a directory from before there was a copy.
        first.unlink,
        lambda: second.write_bytes(b""),
        lambda: shutil.copy(tmp_path / "old", first),
        second.unlink,
    ):
        mishap()
        assert is_good(home, stays) and not is_good(home, leaver)
        ClusterDir.load(home).ledger.mend()
    first.unlink()
    own.config_for("later")
    second.unlink()
    assert {"ada", "later"} <= {token.user for token in own.client.list_tokens()}
    assert not is_good(home, leaver)


@pytest.mark.parametrize(("keep", "good"), [("all", 2), ("hosts", 1), ("none", 0)])
def test_with_no_list_nothing_starts_until_the_admin_says_whom_to_trust(own, keep, good):
    home, kept = own.directory, [own.config_for("gpu-0", "agent"), own.config_for("ada")]
    dead = [own.config_for("leaver"), own.config_for("gpu-9", "agent"), own.invite("--join")]
    recover = ("tokens", "recover", "--dir", home, "--keep", keep, "--except", "leaver,gpu-9")
    with refused(Reason.WRONG_STATE, "has its list"):
        command(*recover)
    own.stop(*SERVICES)
    for path in home.glob("tokens*.db"):
        path.unlink()
    with refused(Reason.WRONG_DATABASE, "ganger tokens recover"):
        command("serve", "jobs", "--dir", home)
    command(*recover)
    assert [each for each in kept + dead if is_good(home, each)] == kept[:good]
    assert is_good(home, ganger.ClientConfig.load(home / "client.toml"))


def test_on_a_new_head_revoked_tokens_stay_dead_and_tasks_run_on(own, tmp_path):
    archive, new = tmp_path / "backup.tar.gz", tmp_path / "new"
    for name in ("gpu-0", "stolen"):
        join(read_invitation(own.invitation), name, tmp_path / name)
    own.agent("gpu-0")
    job = own.until_state(gated(tmp_path, "long", own), JOB_STATE_RUNNING)
    dead = [own.config_for("leaver"), ganger.ClientConfig.load(tmp_path / "stolen/agent.toml")]
    command("backup", archive, "--dir", own.directory)
    dead.append(own.config_for("visitor"))
    own.client.revoke_tokens(users=["leaver", "visitor"], nodes=["stolen"])
    own.stop(*SERVICES)

    command("restore", archive, "--dir", new)
    with refused(Reason.WRONG_DATABASE, "ganger tokens recover"):
        command("serve", "nodes", "--dir", new)
    command("tokens", "recover", "--dir", new, "--keep", "hosts", "--except", "stolen")
    own.start(*SERVICES, directory=new)
    assert not any(is_good(new, each) for each in dead)
    with ganger.Client(ganger.ClientConfig.load(new / "client.toml")) as admin:
        (tmp_path / "long.go").touch()
        assert ganger.succeeded(admin.wait(job))
    assert len(starts(tmp_path, "long")) == 1


def test_a_backup_with_no_joined_host_needs_no_decision(own, tmp_path):
    leaver, new = own.config_for("leaver"), tmp_path / "new"
    command("backup", tmp_path / "backup.tar.gz", "--dir", own.directory)
    command("restore", tmp_path / "backup.tar.gz", "--dir", new)
    assert not is_good(new, leaver)
    assert is_good(new, ganger.ClientConfig.load(new / "client.toml"))


def test_one_database_that_is_copied_back_is_refused(own, tmp_path):
    path, archive = own.directory / "jobs.db", tmp_path / "backup.tar.gz"
    command("backup", archive, "--dir", own.directory)
    with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(tmp_path / "old")) as old:
        live.backup(old)
    own.submit("true")
    own.stop(*SERVICES)
    shutil.copy(tmp_path / "old", path)
    with refused(Reason.WRONG_DATABASE, "jobs.db is an older copy"):
        own.start("jobs")
    examine(own.directory, expect=3).only("jobs.db", "older copy", besides=SERVICES)
    command("restore", archive, "--dir", own.directory, "--replace")
    own.start(*SERVICES)
    assert not own.client.list_jobs()
