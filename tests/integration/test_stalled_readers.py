"""Streams that nobody reads cost the head little, and hold up nobody else."""

import asyncio
from contextlib import aclosing

import grpc
import psutil
import pytest

import ganger
from ganger import GangerError, Reason
from ganger.transport import error_from
from ganger.v1.jobs_pb2 import ExecReplicaRequest, JobRef, ReadLogRequest, ReplicaCommand
from ganger.v1.task_pb2 import ExecInput, ExecOutput, LogChunk
from ganger_common.identity import Identity, Role
from ganger_common.rpc import stalls

LOG_BYTES = 20_000_000
ANN, BOB = Identity("ann", Role.USER), Identity("bob", Role.USER)


@pytest.fixture
def chatty(cluster):
    job = cluster.submit_command("sh", "-c", f"yes | head -c {LOG_BYTES}; exec sleep 600")
    size = 0
    for piece in cluster.client.logs(job, follow=True):
        if (size := size + len(piece.data)) == LOG_BYTES:
            break
    return job


def read_log(connection, job):
    request = ReadLogRequest(job=JobRef(uid=job.uid))
    return connection.jobs.ReadLog(request, metadata=connection.metadata)


def execute(connection, job, *command, then=()):
    async def requests():
        yield ExecReplicaRequest(command=ReplicaCommand(job=JobRef(uid=job.uid), command=command))
        for given in then:
            yield ExecReplicaRequest(input=given)

    return connection.jobs.ExecReplica(requests(), metadata=connection.metadata)


def flood(connection, job):
    script = "echo; exec sleep 600"
    return execute(connection, job, "sh", "-c", script, then=[ExecInput(stdin=bytes(2**16))] * 300)


@pytest.mark.parametrize(
    "stall", [read_log, lambda *place: execute(*place, "yes"), flood], ids=["log", "out", "in"]
)
async def test_a_stalled_stream_holds_little_and_holds_up_no_other(cluster, chatty, stall):
    def held():
        return sum(psutil.Process(cluster.pid(n)).memory_info().rss for n in ("jobs", "nodes"))

    async with ganger.AsyncClient(cluster.config) as client:
        before, calls = held(), [stall(client.connection, chatty) for _ in range(16)]
        await asyncio.gather(*(call.read() for call in calls))
        # It shares every connection with them, and they fill all they can in the meantime.
        assert sum([len(piece.data) async for piece in client.logs(chatty)]) == LOG_BYTES
        assert held() - before < 3 * 2**20 * len(calls)
        for call in calls:
            call.cancel()


async def test_a_log_beyond_the_users_share_is_ended_and_loses_nothing(cluster, chatty):
    async with ganger.AsyncClient(cluster.config) as client:
        calls = [read_log(client.connection, chatty) for _ in range(stalls.MAX_STALLED)]
        await asyncio.gather(*(call.read() for call in calls))
        raw, size = read_log(client.connection, chatty), 0
        async with aclosing(client.logs(chatty)) as pieces:
            size += len((await anext(pieces)).data)
            with pytest.raises(grpc.aio.AioRpcError) as failure:
                while True:
                    await asyncio.sleep(1.5 * stalls.LOG_SECONDS)  # A reader that is too slow.
                    for _ in range(20):
                        assert await raw.read()
            assert error_from(failure.value).reason is Reason.TOO_SLOW
            for call in calls:
                call.cancel()
            assert size + sum([len(piece.data) async for piece in pieces]) == LOG_BYTES


async def test_input_is_cut_up_by_the_sdk_and_limited_by_the_service(cluster):
    async def inputs():
        yield large

    large, job = ExecInput(stdin=bytes(5_000_000)), cluster.submit_command("sleep", 600)
    cluster.until_job(job, lambda job: job.state == ganger.v1.job_pb2.JOB_STATE_RUNNING)
    async with ganger.AsyncClient(cluster.config) as client:
        outputs = [each.stdout async for each in client.exec(job, ["wc", "-c"], inputs=inputs())]
        assert b"".join(outputs) == b"5000000\n"
        with pytest.raises(grpc.aio.AioRpcError, match="send it in parts"):
            await execute(client.connection, job, "sleep", "600", then=[large]).read()


@pytest.mark.parametrize(("kind", "message"), [("log", LogChunk()), ("output", ExecOutput())])
async def test_only_the_extra_streams_of_one_user_are_given_up(kind, message, monkeypatch):
    monkeypatch.setattr(stalls, "LOG_SECONDS", 0)
    monkeypatch.setattr(stalls, "COMMAND_SECONDS", 0)
    closed, passed_on = asyncio.Queue(), getattr(stalls.Stalls(), kind)

    async def source(number):
        try:
            while True:
                yield message
        finally:
            closed.put_nowait(number)

    readers = [*[ANN] * stalls.MAX_STALLED, BOB, ANN]
    *kept, extra = [passed_on(reader, source(n)) for n, reader in enumerate(readers)]
    for stream in (*kept, extra):
        await anext(stream)
    assert await closed.get() == len(kept)
    with pytest.raises(GangerError, match="was not read"):
        await anext(extra)
    for stream in kept:
        assert await anext(stream) == message
        await stream.aclose()


async def test_only_the_extra_commands_of_one_user_must_read_their_input(monkeypatch):
    monkeypatch.setattr(stalls, "COMMAND_SECONDS", 0)
    (full := asyncio.Queue(1)).put_nowait(None)
    put, users = stalls.Stalls().put_input, [*["ann"] * stalls.MAX_STALLED, "bob", "ann"]
    *kept, extra = [asyncio.create_task(put(user, ExecInput(), full)) for user in users]
    with pytest.raises(GangerError, match="does not read its input"):
        await extra
    assert all(task.cancel() for task in kept)
