"""The dashboard's server, without a browser."""

import re
import ssl
import time
import types
from contextlib import asynccontextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import aiohttp
import pytest

from ganger import ClientConfig, GangerError
from ganger.invitations import write_invitation
from ganger_cli.admin import certificates
from ganger_common.identity import Role
from ganger_dashboard import viewer
from ganger_dashboard.app import STATIC, Dashboard
from ganger_dashboard.feeds import FEEDS
from ganger_dashboard.serving import serving, tls_context

NO_CLUSTER = ClientConfig(scheduler="", nodes="", jobs="", token="")


@asynccontextmanager
async def visiting(config=NO_CLUSTER):
    async with (
        serving(Dashboard(config), "127.0.0.1", 0) as url,
        aiohttp.ClientSession(url) as browser,
    ):
        yield browser


async def sign_in(browser, **credentials):
    return await (await browser.post("/sign-in", json=credentials)).json()


async def first(browser, feed, request, part):
    """The first message of a feed that has this part."""
    async with browser.ws_connect(f"/feeds/{feed}") as socket:
        await socket.send_json(request)
        while part not in (message := await socket.receive_json()):
            assert "refused" not in message
        return message[part]


async def test_no_feed_answers_without_a_pass(cluster):
    async with visiting(cluster.config) as browser:
        for feed in FEEDS:
            for request in ({}, {"pass": "made up"}, {"pass": cluster.config.token}):
                async with browser.ws_connect(f"/feeds/{feed}") as socket:
                    await socket.send_json(request)
                    [only] = [message.json() async for message in socket]
                assert only["refused"]["reason"] == "BAD_TOKEN"


async def test_a_token_is_taken_as_people_paste_it(cluster):
    token = cluster.config.token
    # Only the invitation's token counts, and not the addresses in it.
    invitation = write_invitation(replace(NO_CLUSTER, token=token))
    async with visiting(cluster.config) as browser:
        for text in (f" {token}\r\n", f'token = "{token}"', f"ganger login {invitation}"):
            assert token not in (await sign_in(browser, token=text))["pass"]


async def test_signing_in_is_refused_with_the_cause(cluster):
    agents = ClientConfig.load(cluster.config_for("node-9", role=Role.AGENT, scope="node-9")).token
    cases = [
        ({}, "BAD_TOKEN"),
        ({"token": cluster.config.token[:-5]}, "BAD_TOKEN"),
        ({"token": "t\N{LATIN SMALL LETTER O WITH DIAERESIS}ken"}, "BAD_TOKEN"),
        ({"token": "x" * 30_000}, "BAD_TOKEN"),
        ({"code": "from-another-run"}, "BAD_TOKEN"),
        ({"token": agents}, "FORBIDDEN"),
        ({"token": ["a"]}, "INVALID_ARGUMENT"),
        ({"token": "half a pair: \ud800"}, "INVALID_ARGUMENT"),
        ({"token": "ganger1-cut"}, "INVALID_ARGUMENT"),
    ]
    async with visiting(cluster.config) as browser:
        for credentials, reason in cases:
            assert (await sign_in(browser, **credentials))["refused"]["reason"] == reason
        assert (await browser.post("/sign-in", data="[" * 60_000)).status == 400
        assert (await browser.post("/sign-in", data=" " * 100_000)).status == 413


async def test_a_log_is_read_with_the_viewers_own_rights(cluster):
    job = cluster.client.wait(cluster.submit_command("echo", "private"))
    stranger = ClientConfig.load(cluster.config_for("stranger")).token
    log = {"uid": job.uid, "replica": "worker-0", "attempt": 0}
    async with visiting(cluster.config) as browser:
        owner = await sign_in(browser, token=cluster.config.token)
        assert await first(browser, "log", log | owner, "text") == "private\n"
        other = await sign_in(browser, token=stranger)
        assert (await first(browser, "log", log | other, "refused"))["reason"] == "FORBIDDEN"
        seen = await first(browser, "job", {"name": job.name} | other, "job")
        assert (seen["state"], seen["manifest"]) == ("Succeeded", None)


async def test_a_long_log_comes_as_its_start_and_its_end(cluster):
    job = cluster.client.wait(cluster.submit_command("seq", "700000"))
    log = {"uid": job.uid, "replica": "worker-0", "attempt": 0}
    async with visiting(cluster.config) as browser, browser.ws_connect("/feeds/log") as socket:
        await socket.send_json(log | await sign_in(browser, token=cluster.config.token))
        text = ""
        while not text.endswith("\n700000\n"):
            message = await socket.receive_json()
            if message.get("cut"):
                text, start, skipped = "", message["start"], message["skipped"]
            text += message.get("text", "")
    assert start.startswith("1\n2\n3\n") and start.endswith("\n")
    assert len(start) + skipped + len(text) == len(cluster.log(job))
    numbers = [int(line) for line in text.splitlines()]
    assert numbers == list(range(numbers[0], 700_001))
    assert 600_000 < numbers[0] < 680_000


async def test_the_page_is_told_the_heads_time_and_not_the_dashboards(cluster, monkeypatch):
    slow = types.SimpleNamespace(time=lambda: time.time() - 7200, monotonic=time.monotonic)
    monkeypatch.setattr(viewer, "time", slow)
    monkeypatch.setattr(viewer, "RETRY_SECONDS", 30)
    async with visiting(cluster.config) as browser:
        signed_in = await sign_in(browser, token=cluster.config.token)
        assert await first(browser, "cluster", signed_in, "time") == pytest.approx(
            time.time(), abs=60
        )


async def test_on_loopback_it_answers_only_to_loopback_names():
    statuses = {"localhost:8000": 200, "[::1]": 200, "127.0.0.1": 200, "localhost.example": 421}
    async with visiting() as browser:
        for host, status in statuses.items():
            response = await browser.get("/jobs", headers={"Host": host})
            assert response.status == status
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]


async def test_a_taken_port_and_a_network_without_tls_are_refused():
    async with serving(Dashboard(NO_CLUSTER), "127.0.0.1", 0) as url:
        for host, cause in [("127.0.0.1", "the port is taken"), ("0.0.0.0", "give --certificate")]:
            with pytest.raises(GangerError, match=cause):
                async with serving(Dashboard(NO_CLUSTER), host, urlsplit(url).port):
                    pass


async def test_it_serves_https_with_a_certificate_and_its_key(tmp_path):
    certificates.make_authority(tmp_path)
    certificates.make_server_certificate(tmp_path, ["127.0.0.1"])
    certificate = tmp_path / "server.crt"
    for key, cause in [(None, "together"), ("ca.key", "not a PEM"), ("gone.key", "gone.key")]:
        with pytest.raises(GangerError, match=cause):
            tls_context(certificate, key and tmp_path / key)
    tls = tls_context(certificate, tmp_path / "server.key")
    async with (
        serving(Dashboard(NO_CLUSTER), "127.0.0.1", 0, tls) as url,
        aiohttp.ClientSession() as browser,
    ):
        response = await browser.get(
            url, ssl=ssl.create_default_context(cafile=tmp_path / "ca.crt")
        )
        assert (response.url.scheme, response.status) == ("https", 200)


def test_the_page_names_no_other_site_and_parses_no_markup():
    for path in STATIC.rglob("*.*"):
        text = path.read_text().replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"https?://|(inner|outer|Adjacent)HTML", text), path
