"""A file that is lost or old brings no token back, and stops no task."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import ganger
from ganger import Reason
from ganger.invitations import read_invitation
from ganger.v1.job_pb2 import JOB_STATE_RUNNING
from ganger_cli.admin.join import join
from ganger_common.access.revocation_mark import mark_of, read_mark
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.core.revocations import REVOCATIONS
from ganger_common.settings import SERVICES
from ganger_common.storage.copies import read_rows
from tests.cluster import run_ganger
from tests.operations.doctor import examine
from tests.operations.head import Head, command, refused
from tests.operations.test_backup import gated, starts
from tests.operations.test_tokens import is_refused


@pytest.fixture
def own(tmp_path):
    with Head(tmp_path) as head:
        yield head


def is_good(directory, config):
    """By the nodes service's database, which the other two must catch up with."""
    cluster = ClusterDir.load(directory)
    revocations = dict(read_rows(cluster.database("nodes"), REVOCATIONS))
    assert read_mark(directory) == mark_of(revocations)
    return not cluster.tokens.read(config.token).revoked_by(revocations)


def refusal_to_serve(name, directory):
    return run_ganger("serve", name, "--dir", directory, expect=2, timeout=60).stderr


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
        live.backup(copy)


def test_an_older_copy_of_nodes_database_gets_its_revocations_back(own, tmp_path):
    home, leaver = own.directory, replace(own.config_for("leaver"), retries=0)
    copy_database(home / "nodes.db", tmp_path / "old")
    assert not own.client.revoke_tokens(users=["leaver"]).unreached_services
    own.stop(*SERVICES)
    shutil.copy(tmp_path / "old", home / "nodes.db")
    (home / "nodes.commits").unlink()
    own.start("nodes")
    with ganger.Client(leaver) as client, refused(Reason.UNREACHABLE, "missed a revocation"):
        client.list_nodes()
    own.start("jobs")
    assert is_refused(replace(leaver, retries=50), "nodes")


@pytest.mark.parametrize(
    ("damaged", "stay_good"),
    [("", True), ("nodes", True), ("nodes jobs", True), ("nodes jobs scheduler", False)],
)
def test_a_restore_keeps_tokens_if_any_database_has_all_that_was_revoked(
    own, tmp_path, damaged, stay_good
):
    home, stays, leaver = own.directory, own.config_for("ada"), own.config_for("leaver")
    command("backup", tmp_path / "backup.tar.gz", "--dir", home)
    assert not own.client.revoke_tokens(users=["leaver"]).unreached_services
    own.stop(*SERVICES)
    for name in damaged.split():
        (home / f"{name}.db").write_text("x" * 5000)
    command("restore", tmp_path / "backup.tar.gz", "--dir", home, "--replace")
    own.start("jobs")
    with ganger.Client(replace(leaver, retries=0)) as client, refused(Reason.UNREACHABLE):
        client.list_jobs()
    own.start("nodes", "scheduler")
    for service in SERVICES:
        assert is_refused(leaver, service)
        assert is_refused(stays, service) is not stay_good


def test_a_new_head_keeps_tokens_if_given_the_old_ones_database_and_mark(own, tmp_path):
    stays, leaver, new = own.config_for("ada"), own.config_for("leaver"), tmp_path / "new"
    command("backup", tmp_path / "backup.tar.gz", "--dir", own.directory)
    own.client.revoke_tokens(users=["leaver"])
    own.stop(*SERVICES)
    new.mkdir()
    for path in (*own.directory.glob("nodes.db*"), own.directory / "tokens.mark"):
        shutil.copy(path, new)
    command("restore", tmp_path / "backup.tar.gz", "--dir", new, "--replace")
    assert is_good(new, stays) and not is_good(new, leaver)


@pytest.mark.parametrize(("keep", "good"), [("all", 2), ("hosts", 1), ("none", 0)])
def test_with_no_mark_nothing_starts_until_the_admin_says_whom_to_trust(own, keep, good):
    home, kept = own.directory, [own.config_for("gpu-0", "agent"), own.config_for("ada")]
    dead = [own.config_for("leaver"), own.config_for("gpu-9", "agent"), own.invite("--join")]
    recover = ("tokens", "recover", "--dir", home, "--keep", keep, "--except", "leaver,gpu-9")
    with refused(Reason.WRONG_STATE, "has its list"):
        command(*recover)
    own.stop(*SERVICES)
    (home / "tokens.mark").unlink()
    assert "ganger tokens recover" in refusal_to_serve("jobs", home)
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
    assert "ganger tokens recover" in refusal_to_serve("nodes", new)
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
    copy_database(path, tmp_path / "old")
    own.submit("true")
    own.stop(*SERVICES)
    shutil.copy(tmp_path / "old", path)
    with refused(Reason.WRONG_DATABASE, "jobs.db is an older copy"):
        own.start("jobs")
    examine(own.directory, expect=3).only("jobs.db", "older copy", besides=SERVICES)
    command("restore", archive, "--dir", own.directory, "--replace")
    own.start(*SERVICES)
    assert not own.client.list_jobs()
