"""`ganger dashboard` in Chromium, against live clusters."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import ganger
from ganger.invitations import write_invitation
from tests.cluster import GANGER, REPOSITORY, LocalCluster, environment, until

QUEUES = "preemption: {grace: 60s}\nqueues: {vision: 50%, speech: 50%}\n"
MARKUP = '<img src="/nowhere" onerror="window.ran = true"><script>window.ran = true</script>'
NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]

expect.set_options(timeout=30_000)


@dataclass
class Served:
    process: subprocess.Popen
    link: str

    def at(self, path, *, signed_in=True):
        origin, _, code = self.link.partition("/#")
        return origin + path + f"#{code}" * signed_in


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def dashboard_of(cluster, port=0):
    options = {"env": environment(cluster.config_path), "stderr": subprocess.PIPE}
    with running(*GANGER, "dashboard", f"--port={port}", **options) as process:
        yield Served(process, next(line.strip() for line in process.stdout if "#code=" in line))
        process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        assert chromium, "these tests need chromium on PATH"
        yield playwright.chromium.launch(executable_path=chromium, args=NO_BACKGROUND_TRAFFIC)


@pytest.fixture
def page(browser):
    """Every test also checks that no script failed, and that all requests stayed at home."""
    faults, urls = [], []
    with browser.new_context(viewport={"width": 1360, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: urls.append(request.url))
        page.on("websocket", lambda socket: urls.append(socket.url))
        yield page
        assert {urlsplit(url).netloc for url in urls} == {urlsplit(page.url).netloc}
    assert faults == []


def panel(page, title):
    return page.get_by_role("region", name=title, exact=True)


def row(place, name):
    return place.locator("tr", has_text=name)


def sign_in(page, text):
    page.get_by_label("Token or invitation").fill(text)
    page.get_by_role("button", name="Sign in").click()


def expect_signed_out(page, why):
    expect(page.get_by_role("alert")).to_contain_text(why)
    expect(page.get_by_role("heading")).to_have_text(["Sign in"])
    assert "node-0" not in page.content()


class TestTwoTeams:
    @pytest.fixture(scope="class")
    @staticmethod
    def running_cluster(tmp_path_factory):
        directory = tmp_path_factory.mktemp("teams")
        (directory / "queues.yaml").write_text(QUEUES)
        cluster = LocalCluster(directory / "cluster", queues=directory / "queues.yaml").start()
        yield cluster
        cluster.stop()

    @pytest.fixture
    def cluster(self, running_cluster):
        yield running_cluster
        for job in running_cluster.client.list_jobs():
            running_cluster.client.delete(job)
        until(lambda: not any(node.tenants for node in running_cluster.client.list_nodes()))

    @pytest.fixture(scope="class")
    @staticmethod
    def served(running_cluster):
        with dashboard_of(running_cluster) as served:
            yield served

    def submit(self, cluster, name, script="sleep 600", queue="vision", gpu=1, **options):
        options |= {"name": name, "resources": {"gpu": gpu}, "submit": {"queue": queue}}
        return cluster.submit_command("sh", "-c", script, **options)

    def test_a_job_comes_and_goes_with_no_reload(self, cluster, served, page):
        page.goto(served.at("/?period=1m"))
        expect(panel(page, "Jobs")).to_contain_text("No jobs yet")
        assert "code" not in page.url
        assert cluster.config.token not in page.evaluate("JSON.stringify(localStorage)")
        page.evaluate("window.sameDocument = true")

        job = self.submit(cluster, "resnet", gpu=3)
        expect(row(panel(page, "Jobs"), "resnet")).to_contain_text("Running")
        expect(page.get_by_role("link", name="GPUs in use")).to_contain_text("3 of 8")
        expect(page.get_by_label("vision uses 3 GPUs; its guarantee is 4")).to_be_visible()
        expect(page.get_by_title(re.compile(r"GPU \d: resnet-worker-0"))).to_have_count(3)
        expect(page.get_by_label("The most at one time was 3 GPUs")).to_be_visible()

        cluster.client.delete(job)
        expect(panel(page, "Jobs")).to_contain_text("No jobs yet")
        expect(page.get_by_title(re.compile(r"GPU \d: free"))).to_have_count(8)
        assert page.evaluate("window.sameDocument")

    def test_a_preemption_shows(self, cluster, served, page, tmp_path):
        saved = tmp_path / "saved"
        script = f"trap '' TERM; echo run $GANGER_ATTEMPT; until [ -e {saved} ]; do sleep .1; done"
        borrower = self.submit(cluster, "borrower", script, gpu=4, replicas=2)
        until(lambda: cluster.log(borrower).count("run 0") == 2)
        page.goto(served.link)
        expect(page.get_by_label("vision uses 8 GPUs")).to_be_visible()

        owner = self.submit(cluster, "owner", queue="speech", gpu=4)
        expect(row(panel(page, "Queues"), "vision")).to_contain_text("8 GPUs being preempted")
        saved.touch()
        expect(row(panel(page, "Jobs"), "owner").first).to_contain_text("Running")
        expect(page.get_by_label("speech uses 4 GPUs")).to_be_visible()

        panel(page, "Waiting longest").get_by_role("link", name="borrower").click()
        expect(row(panel(page, "Replicas"), "worker-0").last).to_contain_text("Preempted")
        expect(panel(page, "Events")).to_contain_text("Preempted")
        expect(panel(page, "Why it waits")).to_contain_text(cluster.client.explain(borrower).reason)

        cluster.client.delete(owner)
        expect(page.get_by_role("log")).to_have_text("run 1")
        page.get_by_label("attempt").select_option("0")
        expect(page.get_by_role("log")).to_have_text("run 0")

    def test_a_log_is_followed_and_markup_stays_text(self, cluster, served, page, tmp_path):
        gate = tmp_path / "gate"
        script = (
            f"echo '{MARKUP}'; printf '10%%\\r\\033[1m100%%\\033[0m\\n'; "
            f"until [ -e {gate} ]; do sleep .1; done; seq 200000; echo the end"
        )
        manifest = ganger.command_job(["sh", "-c", script], name="marked-up")
        manifest["metadata"]["labels"] = {"note": MARKUP}
        cluster.client.submit(manifest, queue="vision")
        page.goto(served.at("/jobs/default/marked-up"))
        expect(page.get_by_role("log")).to_have_text(f"{MARKUP}\n100%\n")
        expect(panel(page, "Summary")).to_contain_text(f"note={MARKUP}")
        expect(page.locator("main img, main script")).to_have_count(0)

        gate.touch()
        expect(page.get_by_role("log").get_by_text("the end")).to_be_in_viewport()
        expect(panel(page, "Log")).to_contain_text("prints all")
        expect(page.get_by_role("log")).to_contain_text(f"{MARKUP}\n100%\n1\n2\n")
        expect(page.get_by_role("log")).to_contain_text("1 MiB of output is left out here")
        expect(page.get_by_role("heading", level=1)).to_contain_text("Succeeded")

        cluster.client.drain_nodes(["node-0"], reason=MARKUP)
        page.get_by_role("link", name="Nodes", exact=True).click()
        expect(row(panel(page, "List"), "node-0")).to_contain_text(MARKUP)
        cluster.client.undrain_nodes(["node-0"])
        expect(page.locator("main img, main script")).to_have_count(0)
        assert not page.evaluate("window.ran")

    def test_a_visitor_sees_only_what_their_token_allows(self, cluster, served, page):
        job = self.submit(cluster, "private", "echo the $((6 * 7))nd secret; sleep 600")
        until(lambda: "42nd" in cluster.log(job))
        heard = []
        page.on("websocket", lambda socket: socket.on("framereceived", lambda f: heard.append(f)))
        page.goto(served.at("/jobs/default/private", signed_in=False))
        sign_in(page, "not-a-token")
        expect_signed_out(page, "token")
        assert heard == []

        visitor = cluster.client.issue_token("visitor")
        sign_in(page, write_invitation(replace(cluster.config, token=visitor.text)))
        expect(row(panel(page, "Replicas"), "worker-0")).to_contain_text("Running")
        expect(panel(page, "Log and events")).to_contain_text("Not shown")
        assert heard
        assert not [frame for frame in heard if "secret" in frame or "Scheduled" in frame]

        cluster.client.revoke_tokens([visitor.token.id])
        expect_signed_out(page, "revoked")
        sign_in(page, cluster.client.issue_token("visitor", lifetime=4).text)
        expect(panel(page, "Replicas")).to_be_visible()
        expect_signed_out(page, "expired")

    def test_filters_are_in_the_link_and_the_keyboard_reaches_them(self, cluster, served, page):
        for name, queue in [("vit-a", "vision"), ("vit-b", "speech"), ("asr", "speech")]:
            self.submit(cluster, name, queue=queue)
        page.goto(served.at("/jobs"))
        names = page.locator("tbody td:first-child")
        expect(names).to_have_count(3)
        page.get_by_label("Search jobs").press_sequentially("VIT")
        page.keyboard.press("Tab")
        page.keyboard.type("speech")
        expect(names).to_have_text(["vit-b"])
        assert urlsplit(page.url).query == "search=VIT&queue=root.speech"
        page.reload()
        expect(names).to_have_text(["vit-b"])

        page.set_viewport_size({"width": 380, "height": 700})
        page.get_by_role("link", name="Overview").press("Enter")
        expect(panel(page, "Nodes")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 380
        expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
        page.get_by_role("button", name="Switch to dark").press("Enter")
        expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 22)")

    def test_it_says_when_it_is_out_of_touch_and_recovers(self, cluster, served, page):
        page.goto(served.link)
        expect(page.get_by_role("status")).to_have_text("Live")
        services = ["scheduler", "nodes", "jobs"]
        supervisor = psutil.Process(cluster.pid("jobs")).parent()
        supervisor.suspend()
        try:
            for name in services:
                os.kill(cluster.pid(name), signal.SIGKILL)
            lost = "Out of touch with the scheduler, the nodes service and the jobs service"
            expect(page.get_by_role("alert")).to_contain_text(lost)
        finally:
            supervisor.resume()
        expect(page.get_by_role("status")).to_have_text("Live")
        self.submit(cluster, "afterwards")
        expect(row(panel(page, "Jobs"), "afterwards")).to_contain_text("Running")

    def test_a_viewer_who_has_gone_leaves_no_connection(self, cluster, served, page):
        self.submit(cluster, "chatty", "echo hello; sleep 600")
        page.goto(served.at("/jobs/default/chatty"))
        expect(page.get_by_role("log")).to_have_text("hello")
        server = psutil.Process(served.process.pid)
        cluster_ports = {
            urlsplit(f"//{getattr(cluster.config, n)}").port for n in ("jobs", "nodes")
        }

        def dialled():
            return [
                c for c in server.net_connections() if c.raddr and c.raddr.port in cluster_ports
            ]

        assert dialled()
        page.get_by_role("button", name="Sign out").click()
        until(lambda: not dialled(), "the dashboard to hang up", timeout=10)


@pytest.mark.timeout(300)
def test_an_empty_cluster_and_then_a_thousand_nodes(start_cluster, page):
    cluster = start_cluster(nodes=0)
    with ExitStack() as stack:
        served = stack.enter_context(dashboard_of(cluster))
        page.goto(served.link)
        expect(panel(page, "Nodes")).to_contain_text("No node has joined yet")
        expect(page.get_by_role("link", name="vcores in use")).to_contain_text("0 of 0")

        command = [sys.executable, "-m", "tests.system.light_fleet", cluster.directory, "1000"]
        assert stack.enter_context(running(*command, cwd=REPOSITORY)).stdout.readline()
        jobs = [
            ganger.command_job(["true"], name=f"sweep-{index}", resources={"gpu": 4})
            for index in range(2000)
        ]
        for start in range(0, len(jobs), 500):
            cluster.client.submit(*jobs[start : start + 500])
        expect(page.locator(".headline", has_text="GPUs in use")).to_contain_text("8,000 of 16,000")
        expect(page.locator(".headline", has_text="Jobs running")).to_contain_text("2,000")
        expect(page.locator(".tile")).to_have_count(1000)
        # What keeps it quick: an element for each node, and none for each GPU or job.
        assert page.locator("*").count() < 2000

        page.locator(".tile").first.press("ArrowRight")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("node-1Ready")
        page.goto(served.at("/nodes?rack=rack-24"))
        expect(page.locator(".card")).to_have_count(40)
        page.locator(".top a", has_text="Jobs").click()
        expect(page.locator(".pager")).to_contain_text("1\N{EN DASH}50 of 2,000")
        page.get_by_label("Search jobs").fill("sweep-1999")
        expect(page.locator("tbody tr")).to_have_count(1)
        cluster.stop()

    expect(page.get_by_role("alert")).to_contain_text("Out of touch with the dashboard")
