"""What `ganger why` and `ganger doctor` say of a live cluster with something wrong."""

import asyncio
import dataclasses
import os
import socket
import time
import types

import pytest

from ganger.errors import Reason
from ganger.transport import bearer, open_channel
from ganger_cli.admin import certificates
from ganger_cli.doctor import credentials, reach, services
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.identity import Identity, Role
from ganger_jobs import scheduler_calls
from tests.cluster import until
from tests.operations.doctor import examine
from tests.operations.head import Head, command, refused


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """It has no node, and tests may stop its services for a moment."""
    with Head(tmp_path_factory.mktemp("outages")) as own:
        yield own


@pytest.fixture
def as_client(tmp_path, monkeypatch):
    def look(config, expect, **changes):
        dataclasses.replace(config, **changes).save(tmp_path / "client.toml")
        monkeypatch.setenv("GANGER_CONFIG", str(tmp_path / "client.toml"))
        return examine(expect=expect)

    return look


def test_all_is_well_from_the_head_a_host_and_a_client(head, as_client):
    found = examine(head.directory, expect=0)
    assert found.said("jobs").startswith(f"pid {os.getpid()} answers at 127.0.0.1:")
    assert found.said("streams") == "the services hear each other"
    assert "good for 127.0.0.1 until" in found.said("tls")
    assert "gpu-0 (agent)" in examine(head.root / "gpu-0", expect=0).said("token")
    assert as_client(head.config, 0).said("hosts").endswith((" is ready", " are ready"))


def test_no_node_has_joined(bare, as_client):
    assert "ganger agent --join" in as_client(bare.config, 2).only("hosts", "no node has joined")


def test_bad_tokens(head, as_client):
    tokens = ClusterDir.load(head.directory).tokens
    revoked = head.config_for("leaver").token
    head.client.revoke_tokens(users=["leaver"])
    stranger = ClusterDir.create(
        head.root / "other", {n: {"address": "127.0.0.1:1"} for n in services.SERVICES}
    )
    bad = {
        tokens.issue(Identity("ada", Role.USER), -60): "the token of ada expired on",
        revoked: "refused by scheduler, nodes, jobs: the token has been revoked",
        stranger.tokens.issue(Identity("ada", Role.USER), 3600): "from another cluster",
        tokens.issue(Identity("n", Role.AGENT, scope="n"), 3600): "its role is agent",
        head.config.token[:40]: "it is damaged",
    }
    for token, words in bad.items():
        assert "ganger login" in as_client(head.config, 2, token=token).only("token", words)
    soon = tokens.issue(Identity("ada", Role.USER), 3600)
    assert "expires on" in as_client(head.config, 0, token=soon).said("token")


def test_clocks_that_disagree(head, as_client, monkeypatch):
    def set_own_clock(lead):
        clock = types.SimpleNamespace(**vars(time) | {"time": lambda: time.time() + lead})
        monkeypatch.setattr(credentials, "time", clock)

    def token(lifetime):
        return ClusterDir.load(head.directory).tokens.issue(Identity("ada", Role.USER), lifetime)

    assert as_client(head.config, 0).said("clock") == ""
    set_own_clock(-7230)
    assert "the head's is 2h ahead of this host's" in as_client(head.config, 0).said("clock")
    assert "will not be issued for" in examine(head.root / "gpu-0", expect=0).said("clock")
    early = as_client(head.config, 2, token=token(-60))
    assert "date -u" in early.only("clock", "by the head's the token has expired")
    set_own_clock(7230)
    late = as_client(head.config, 0, token=token(3600)).said("clock")
    assert "the head's is 2h behind" in late
    assert "the head still takes it" in late


def test_a_metrics_port_that_was_taken(bare):
    address = ClusterDir.load(bare.directory).settings.jobs.metrics
    bare.stop("jobs")
    with socket.socket() as squatter:
        squatter.bind(("127.0.0.1", int(address.rpartition(":")[2])))
        bare.start("jobs")
        said = examine(bare.directory, expect=2).said("metrics")
        assert said.startswith(f"jobs does not serve them at {address}: port")
        assert "\n" not in said
    assert examine(bare.directory, expect=2).fix("metrics") == "restart the jobs service"
    bare.restart("jobs")


def test_up_leaves_a_served_directory_as_it_is(bare):
    before = sorted(bare.directory.iterdir()), (bare.directory / "cluster.toml").read_text()
    with refused(Reason.WRONG_STATE, "under `ganger serve`"):
        command("up", "--dir", bare.directory)
    assert (
        sorted(bare.directory.iterdir()),
        (bare.directory / "cluster.toml").read_text(),
    ) == before


def test_wrong_addresses_and_authorities(head, as_client, tmp_path):
    config, port = head.config, head.config.jobs.rpartition(":")[2]
    as_client(config, 3, jobs=config.nodes).only("jobs", "is not the jobs service")
    fix = as_client(config, 3, jobs=f"localhost:{port}").only("jobs", "is not for localhost")
    assert "renew --address localhost" in fix
    certificates.make_authority(tmp_path / "tls")
    for authority, words in {
        (tmp_path / "tls/ca.crt").read_text(): "from another cluster's authority",
        "": "it speaks TLS, and the configuration has no ca_certificate",
        "garbage": "ca_certificate in the configuration is damaged",
    }.items():
        assert words in as_client(config, 3, ca_certificate=authority).said("scheduler")


def test_it_ends_soon_when_nothing_answers(head, as_client, monkeypatch):
    monkeypatch.setattr(services, "ANSWER_SECONDS", 0.2)
    monkeypatch.setattr(reach, "STEP_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mute, shut = (f"127.0.0.1:{each.getsockname()[1]}" for each in (silent, closed))
        found = as_client(head.config, 3, scheduler=mute, nodes=shut, jobs="127.0.0.1")
    assert "takes connections and says nothing" in found.said("scheduler")
    assert "nothing listens there" in found.said("nodes")
    assert "its address must be HOST:PORT" in found.said("jobs")


def test_with_no_configuration_it_points_to_a_directory_beside_it(head, monkeypatch):
    monkeypatch.setenv("GANGER_CONFIG", str(head.directory / "missing.toml"))
    fix = examine(expect=3).only("settings", "no cluster is configured")
    assert fix.startswith(f"`ganger doctor --dir {head.directory}`")


def test_a_demand_that_the_scheduler_has_not_had_yet(bare):
    async def explain():
        config = ClusterDir.load(bare.directory).service_config("jobs")
        async with open_channel(config, config.scheduler) as channel:
            return await scheduler_calls.SchedulerCalls(channel, bearer(config)).explain("new")

    why = asyncio.run(explain())
    assert (why.reason, why.message) == ("SUBMITTED", "the scheduler has not looked at it yet")


def test_a_scheduler_that_is_down_and_then_back_with_another_database(bare, monkeypatch):
    job = bare.submit("true")
    until(lambda: bare.client.explain(job).reason == "NO_NODES")
    bare.stop("scheduler")
    monkeypatch.setattr(scheduler_calls, "PATIENCE_SECONDS", 0.1)
    why = bare.client.explain(job)
    assert (why.reason, why.message) == ("SERVICE_AWAY", "the scheduler does not answer")
    found = examine(bare.directory, expect=3)
    assert found.fix("scheduler") == f"ganger serve scheduler --dir {bare.directory}"

    for name in ("scheduler.db", "scheduler.lock", "started/scheduler"):
        (bare.directory / name).unlink()
    bare.start("scheduler")
    monkeypatch.setattr(services, "REDIAL_SECONDS", 0.2)
    found = examine(bare.directory, expect=2)
    assert "it is not the one that nodes and jobs knew" in found.said("scheduler.db")
    assert "nodes has no stream to scheduler, so nothing is placed" in found.said("streams")
    assert "jobs has no stream to scheduler" in found.said("streams")
