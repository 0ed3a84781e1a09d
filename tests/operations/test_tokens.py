import dataclasses
import getpass
import itertools
import json
import shutil
import stat
from contextlib import aclosing

import pytest

import ganger
from ganger import Reason
from ganger.invitations import read_invitation, write_invitation
from ganger.v1 import tokens_pb2
from ganger.v1.job_pb2 import JOB_STATE_RUNNING
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.identity import Identity, Role
from tests.cluster import until
from tests.operations.head import Head, command, refused

ONE_CALL_EACH = {
    "scheduler": lambda client: client.list_queues(),
    "nodes": lambda client: client.list_nodes(),
    "jobs": lambda client: client.list_jobs(),
}


def is_refused(config, service):
    with ganger.Client(config) as client:
        try:
            ONE_CALL_EACH[service](client)
        except ganger.GangerError as error:
            assert error.detail == "revoked"
            return True
    return False


def test_an_invitation_logs_its_holder_in(head, tmp_path):
    word = head.tokens("issue", " ada ", "-g", "vision,speech", "--lifetime", "2d").stdout
    folded = f"\ufeff  {word[:70]}\r\n{word[70:]}\r\n"
    home = {"XDG_CONFIG_HOME": str(tmp_path)}
    said = command("login", "--retries=3", "--retry-interval=2s", input=folded, env=home).stdout
    assert "ada (user)" in said
    path = tmp_path / "ganger/client.toml"
    config = ganger.ClientConfig.load(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert (config.retries, config.retry_interval_seconds) == (3, 2)
    with ganger.Client(config) as ada:
        [token] = ada.list_tokens()
    assert (token.user, token.groups) == ("ada", ["vision", "speech"])
    assert token.expire_time - token.issue_time == pytest.approx(2 * 86400, abs=1)


def test_a_bad_invitation_writes_nothing(head, tmp_path):
    good, home = write_invitation(head.config), {"XDG_CONFIG_HOME": str(tmp_path)}
    changed = good[:200] + ("B" if good[200] == "A" else "A") + good[201:]
    for word, reason, words in [
        (good[:-5], Reason.INVALID_ARGUMENT, "cut short"),
        (changed, Reason.INVALID_ARGUMENT, "damaged"),
        ("hello", Reason.INVALID_ARGUMENT, "does not start with"),
        (head.invitation, Reason.FORBIDDEN, "for a host"),
    ]:
        with refused(reason, words):
            command("login", word, env=home)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["ganger:jobs", "ada/jobs", "a b", "x" * 65, "", "a\nb"])
def test_no_name_can_pass_for_another_owner(head, name):
    with refused(Reason.INVALID_ARGUMENT, "not a user's name"):
        head.client.issue_token(name)


@pytest.mark.parametrize("role", ["service", "task", "root"])
def test_nobody_is_given_a_services_role(head, role):
    with refused(Reason.INVALID_ARGUMENT, "not a role"):
        head.client.issue_token("jobs", role)


async def test_a_repeated_request_gets_the_same_token(head):
    request = tokens_pb2.IssueTokenRequest(request_id="once", user="twice", role="user")
    async with ganger.AsyncClient(head.config) as client:
        call = client.connection.call
        first, second = [await call(client.connection.tokens.IssueToken, request) for _ in "12"]
    assert first == second
    stored = b"".join(path.read_bytes() for path in head.directory.glob("nodes.db-wal"))
    assert first.token.id.encode() in stored and first.text.encode() not in stored


async def test_a_revocation_ends_streams_and_spares_later_tokens(head):
    listed = head.config_for("eve")
    unlisted = ClusterDir.load(head.directory).tokens.issue(Identity("eve", Role.ADMIN), 600)
    async with (
        ganger.AsyncClient(listed) as eve,
        aclosing(eve.watch_nodes()) as nodes,
        aclosing(eve.watch()) as jobs,
    ):
        job = head.submit("sleep 600")
        await anext(nodes), await anext(jobs)
        assert not head.tokens("revoke", "--user", "eve").stderr
        for stream in (nodes, jobs):
            with refused(Reason.BAD_TOKEN, "revoked"):
                async for _ in stream:
                    pass
    head.client.delete(job)
    for config in (listed, dataclasses.replace(listed, token=unlisted)):
        assert all(is_refused(config, service) for service in ONE_CALL_EACH)
    assert not is_refused(head.config_for("eve"), "jobs")


def test_users_revoke_their_own_tokens_only(head):
    laptop, others = head.client.issue_token("bob").token, head.client.issue_token("cy").token
    with ganger.Client(head.config_for("bob")) as bob:
        with refused(Reason.NOT_FOUND):
            bob.revoke_tokens([laptop.id, others.id])
        with refused(Reason.FORBIDDEN):
            bob.revoke_tokens(nodes=["gpu-0"])
        assert not any(token.revoked for token in bob.list_tokens())
        bob.revoke_tokens([laptop.id])
        assert [token.revoked for token in bob.list_tokens()] == [True, False]


def test_expiry_ends_a_stream_but_not_a_job(head, tmp_path):
    job, script = None, f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    while job is None:  # On a busy machine the token may expire first.
        config = head.config_for(getpass.getuser(), "admin", lifetime=1.2)
        with ganger.Client(config) as client, refused(Reason.BAD_TOKEN, "expired"):
            job = head.submit(script, client=client)
            client.wait(job)
    head.until_state(job, JOB_STATE_RUNNING)
    (tmp_path / "go").touch()
    assert ganger.succeeded(head.client.wait(job))


def test_a_service_that_missed_a_revocation_takes_no_call_until_it_has_heard(tmp_path, monkeypatch):
    monkeypatch.setattr("ganger_nodes.tokens_servicer.CONFIRM_SECONDS", 0.1)
    with Head(tmp_path) as head:
        eve, ada = (dataclasses.replace(head.config_for(u), retries=0) for u in ("eve", "ada"))
        head.stop("scheduler", "jobs")
        assert head.client.revoke_tokens(users=["eve"]).unreached_services == ["scheduler", "jobs"]
        head.stop("nodes")
        head.start("scheduler", "jobs")
        for service, config in itertools.product(("scheduler", "jobs"), (eve, ada)):
            with ganger.Client(config) as client, refused(Reason.UNREACHABLE, "missed a revoc"):
                ONE_CALL_EACH[service](client)
        head.start("nodes")
        patient = dataclasses.replace(eve, retries=50)
        assert all(is_refused(patient, service) for service in ONE_CALL_EACH)
        head.stop("nodes")
        head.restart("scheduler", "jobs")
        for service in ("scheduler", "jobs"):
            assert is_refused(eve, service) and not is_refused(ada, service)


def test_a_service_with_a_directory_of_its_own_hears_late_and_remembers(tmp_path):
    with Head(tmp_path) as head:
        head.stop("jobs")
        apart = shutil.copytree(head.directory, tmp_path / "apart")
        [first] = [
            t for t in json.loads(head.tokens("list", "--json").stdout) if t["role"] == "admin"
        ]
        assert first["issuer"] == "ganger init"
        assert "the jobs service has not confirmed" in head.tokens("revoke", first["id"]).stderr
        assert is_refused(head.config, "scheduler")
        head.start("jobs", directory=apart)
        until(lambda: is_refused(head.config, "jobs"), "jobs to be told")
        # The head host's key stands in for the admin's token that is gone.
        fresh = read_invitation(head.tokens("issue", "ada", "--admin").stdout)
        head.stop("scheduler", "nodes", "jobs")
        for service, directory in [("jobs", apart), ("scheduler", None), ("nodes", None)]:
            head.start(service, directory=directory)
            assert is_refused(head.config, service)
            assert not is_refused(fresh, service)
