"""What the API says outright, so that no client has to probe for it."""

import time

import pytest

import ganger
from ganger.v1.jobs_pb2 import JobRef, ReadLogRequest
from ganger_cli.commands.jobs import inspect


async def test_every_piece_of_a_log_has_its_size(cluster):
    job = cluster.client.wait(cluster.submit_command("seq", "100000"))
    request = ReadLogRequest(job=JobRef(uid=job.uid), replica="worker-0", offset=5)
    async with ganger.AsyncClient(cluster.config) as client:
        call = client.connection.jobs.ReadLog(request, metadata=client.connection.metadata)
        sizes = [chunk.log_size async for chunk in call]
    assert len(sizes) > 1 and set(sizes) == {len(cluster.log(job))}


def test_ages_follow_the_heads_clock(cluster, monkeypatch, capsys):
    job, now = cluster.submit_command("true"), time.time()
    monkeypatch.setenv("GANGER_CONFIG", str(cluster.config_for("ada")))
    monkeypatch.setattr(time, "time", lambda: now + 400 * 86400)
    assert cluster.client.head_time() == pytest.approx(now, abs=60)
    inspect.list_jobs(limit=1)
    listed = capsys.readouterr().out
    assert job.name in listed and "400d" not in listed and "399d" not in listed
