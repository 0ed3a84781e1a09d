"""What an operator gets wrong is refused with its cause, and changes nothing."""

import asyncio
import importlib
import os
import pty
import shutil
import sys
import termios
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import ganger
from ganger import Reason
from ganger.invitations import read_invitation
from ganger_cli.admin.invitation_input import take_invitation
from ganger_cli.admin.join import join
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.settings import SERVICES
from ganger_common.storage.copies import read_rows
from ganger_nodes.public.maintenance import TOKENS
from ganger_scheduler.service import running
from tests.cluster import until
from tests.operations.head import command, refused, six_free_ports


@pytest.fixture
def home(tmp_path):
    where = ("--dir", tmp_path / "home", "--port", six_free_ports())
    command("init", *where, "--address", "127.0.0.1")
    return tmp_path / "home"


@pytest.fixture(scope="module")
def archive(head, tmp_path_factory):
    # Once a job has run, each service has met the other two.
    assert ganger.succeeded(head.client.wait(head.submit("true")))
    path = tmp_path_factory.mktemp("archive") / "backup.tar.gz"
    command("backup", path, "--dir", head.directory)
    return path


@pytest.mark.parametrize("address", ["head", "::1", "https://head:7461", "head: 7461"])
def test_an_address_needs_a_host_and_a_port(home, address):
    tables = {name: {"address": "head:1"} for name in SERVICES}
    with refused(Reason.INVALID_FILE, "cluster.toml: nodes.listen must be HOST:PORT"):
        ClusterDir.create(home, tables | {"nodes": {"address": "[::1]:1", "listen": address}})


@pytest.mark.parametrize("key", ["", "0123"])
def test_a_signing_key_that_anyone_could_guess_is_refused(home, key):
    (home / "signing.key").write_text(key)
    with refused(Reason.INVALID_FILE, "signing.key is empty or cut short"):
        command("serve", "jobs", "--dir", home)


async def test_a_bad_certificate_is_not_taken_for_a_busy_port(home):
    shutil.copy(home / "tls/ca.key", home / "tls/server.key")
    with refused(Reason.INVALID_FILE, "not a pair"):
        async with running(ClusterDir.load(home)):
            pass


async def start_and_stop(name, home):
    async with importlib.import_module(f"ganger_{name}.service").running(ClusterDir.load(home)):
        pass


@pytest.mark.parametrize("name", SERVICES)
@pytest.mark.parametrize("lost", ["{}.db", "{}.*", "{}.db started/* *.commits"])
def test_no_service_starts_afresh_in_a_cluster_that_has_known_it(home, name, lost):
    asyncio.run(start_and_stop(name, home))
    for pattern in lost.format(name).split():
        for path in home.glob(pattern):
            path.unlink()
    for _ in range(2):
        with refused(Reason.WRONG_DATABASE, f"{name}.db is missing"):
            asyncio.run(start_and_stop(name, home))


def test_a_first_start_or_a_restore_that_failed_is_no_lost_database(home):
    with refused(Reason.INVALID_FILE):
        command("restore", __file__, "--dir", home, "--replace")
    (home / "jobs.db-journal").mkdir()
    with refused(Reason.STORAGE_FAILED):
        asyncio.run(start_and_stop("jobs", home))
    (home / "jobs.db-journal").rmdir()
    asyncio.run(start_and_stop("jobs", home))
    assert (home / "jobs.db").stat().st_size


def test_a_restore_over_another_cluster_says_so_and_takes_none_of_its_tokens(archive, home):
    theirs = {row[0] for row in read_rows(home / "nodes.db", TOKENS)}
    said = command("restore", archive, "--dir", home, "--replace").stderr
    assert "another cluster" in said
    command("tokens", "recover", "--keep=all", "--dir", home)
    assert theirs.isdisjoint(row[0] for row in read_rows(home / "nodes.db", TOKENS))


def test_a_restore_that_fails_leaves_no_directory(tmp_path):
    with refused(Reason.INVALID_FILE, "not a backup"):
        command("restore", __file__, "--dir", tmp_path / "new")
    assert not list(tmp_path.iterdir())


def test_a_host_keeps_its_token_when_another_loopback_cluster_invites_it(tmp_path):
    ganger.ClientConfig(*["127.0.0.1:1"] * 3, "token").save(tmp_path / "agent.toml")
    with refused(Reason.WRONG_STATE, "another cluster"):
        join(ganger.ClientConfig(*["127.0.0.1:2"] * 3, "token"), "gpu-0", tmp_path)


def test_a_space_in_an_agents_directory_is_warned_of(head, tmp_path, monkeypatch):
    monkeypatch.setattr("ganger_common.process.lifecycle.run_until_stopped", lambda *_: None)
    flags = ("--config", head.root / "gpu-0/agent.toml", "--dir")
    assert "breaks mpirun" in command("agent", *flags, tmp_path / "my agent").stderr
    assert not command("agent", *flags, tmp_path / "agent").stderr


def test_an_invitation_that_mail_folded_can_be_pasted_at_the_prompt(head, monkeypatch):
    keyboard, terminal = pty.openpty()
    with os.fdopen(terminal) as stdin, ThreadPoolExecutor() as pool:
        monkeypatch.setattr(sys, "stdin", stdin)
        taken = pool.submit(take_invitation, "-")
        try:
            until(lambda: not termios.tcgetattr(stdin)[3] & termios.ECHO, "the prompt")
            os.write(keyboard, f"{textwrap.fill(head.invitation, 72)}\n".encode())
            assert taken.result(10) == read_invitation(head.invitation)
            assert termios.tcgetattr(stdin)[3] & termios.ECHO
        finally:
            os.close(keyboard)
