import asyncio
import os
import signal
import sqlite3
import subprocess
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

import ganger
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.rpc import streams
from ganger_jobs import service
from ganger_jobs.archive import Archive
from tests.cluster import GANGER


async def fail():
    raise ValueError("broken")


async def logged(lines):
    while not (failures := [each for each in lines if each["event"] == "background work failed"]):
        await asyncio.sleep(0.001)
    return failures[0]


async def test_a_failure_is_logged_while_the_block_still_runs():
    with capture_logs() as lines:
        async with streams.background_tasks(fail()):
            line = await logged(lines)
    assert (line["work"], str(line["exc_info"]), len(lines)) == ("fail", "broken", 1)


async def test_a_chores_failure_is_logged():
    with capture_logs() as lines:
        streams.TaskSet().start(fail())
        assert (await logged(lines))["work"] == "fail"


async def test_lasting_work_starts_again_after_longer_and_longer_pauses(monkeypatch):
    monkeypatch.setattr(streams, "RESTART_SECONDS", 0.001)
    tries = iter(range(5))

    async def work():
        if next(tries) < 4:
            await fail()

    with capture_logs() as lines:
        await streams.kept_up(work)
    assert [line["restart_seconds"] for line in lines] == pytest.approx(
        [0.001, 0.002, 0.004, 0.008]
    )


async def test_the_sweeper_outlives_a_failed_query(tmp_path, monkeypatch):
    failures, swept = [sqlite3.OperationalError("disk I/O error")], asyncio.Event()
    next_expiry = Archive.next_expiry

    async def fail_once(archive):
        if failures:
            raise failures.pop()
        swept.set()
        return await next_expiry(archive)

    monkeypatch.setattr(Archive, "next_expiry", fail_once)
    anywhere = {name: {"address": "127.0.0.1:0"} for name in ("scheduler", "nodes", "jobs")}
    with capture_logs() as lines:
        async with service.running(ClusterDir.create(tmp_path, anywhere)):
            assert (await logged(lines))["work"] == "Sweeper.run"
            await swept.wait()


def test_a_service_that_cannot_be_started_again_is_reported_and_retried(tmp_path):
    command = [*GANGER, "up", f"--dir={tmp_path}", "--nodes=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as up:
        try:
            up.stdout.readline()
            log, pid_file = tmp_path / "logs/jobs.log", tmp_path / "pids/jobs.pid"
            pid = int(pid_file.read_text())
            log.unlink()
            log.mkdir()
            os.kill(pid, signal.SIGKILL)
            assert any("jobs cannot be started" in line for line in up.stderr)
            pid_file.unlink()
            pid_file.mkdir()
            log.rmdir()
            assert any("jobs.pid" in line for line in up.stderr)
            config = replace(ganger.ClientConfig.load(tmp_path / "client.toml"), retries=200)
            with ganger.Client(config) as client:
                assert client.list_jobs() == []
        finally:
            up.terminate()
