"""How fast a log is read on loopback, and what the head holds for streams that are not read."""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from ganger import AsyncClient, ClientConfig, command_job, local_cluster
from ganger.v1.jobs_pb2 import JobRef, ReadLogRequest

LOG_BYTES = 60 * 2**20


async def measure(
    config: ClientConfig, head: list[psutil.Process], args: argparse.Namespace
) -> dict:
    def held() -> float:
        return sum(process.memory_info().rss for process in head) / 2**20

    def spent() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in head)

    async with AsyncClient(config) as client:
        writer = command_job(["sh", "-c", f"yes {'x' * 99} | head -c {LOG_BYTES}"])
        [job] = (await client.submit(writer)).jobs
        await client.wait(job)
        rates, cpu_before, total = [], spent(), 0.0
        for _ in range(args.trials):
            began, size = time.monotonic(), 0.0
            async for piece in client.logs(job):
                size += len(piece.data) / 2**20
            rates.append(size / (time.monotonic() - began))
            total += size
        cpu, before = spent() - cpu_before, held()
        request, connection = ReadLogRequest(job=JobRef(uid=job.uid)), client.connection
        calls = [
            connection.jobs.ReadLog(request, metadata=connection.metadata)
            for _ in range(args.stalled)
        ]
        await asyncio.gather(*(call.read() for call in calls))
        await asyncio.sleep(10)
        return {
            "mib_per_s": round(statistics.median(rates)),
            "head_cpu_ms_per_mib": round(1000 * cpu / total, 2),
            "stalled_streams": args.stalled,
            "head_growth_mib": round(held() - before),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--stalled", type=int, default=16)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, local_cluster(directory) as config:
        pids = (Path(directory, "pids", f"{name}.pid").read_text() for name in ("jobs", "nodes"))
        head = [psutil.Process(int(pid)) for pid in pids]
        print(json.dumps(asyncio.run(measure(config, head, args))))


if __name__ == "__main__":
    main()
