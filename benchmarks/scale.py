"""Measure the three services through real gRPC, with thousands of nodes played by light agents.

Prints one JSON object. The settings are the defaults: tokens on, and every commit synced.
"""

import argparse
import asyncio
import gc
import itertools
import json
import os
import resource
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import psutil
import uvloop
from light_agents import Fleet

import ganger
from ganger.frames import joined, split
from ganger.v1.demand_pb2 import Demand, ResourceRequest
from ganger.v1.scheduler_pb2 import OwnerUpdate
from ganger.v1.stream_pb2 import Frame
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.settings import SERVICES

TASKS_PER_NODE = 10
TASK_SIZE = {"vcores": 4, "memory": 32 * 1024, "gpu": 1}
GANG = 8
GANG_SIZES = (1, 2, 4, 8, 16, 32, 64)
PODS_PER_NODE = 2.5
"""So that 2,000 nodes get the 5,000 single pods that kube-scheduler is measured with."""
JOBS_PER_CALL = 100


def gang_sizes(tasks: int) -> Iterator[int]:
    for size in itertools.cycle(GANG_SIZES):
        yield min(size, tasks)
        if (tasks := tasks - size) <= 0:
            return


def job_of(replicas: int) -> dict:
    return ganger.command_job(["sleep", "infinity"], replicas=replicas, resources=TASK_SIZE)


class Trials:
    def __init__(self, cluster: ClusterDir, client: ganger.AsyncClient, fleet: Fleet) -> None:
        self.cluster = cluster
        self.client = client
        self.fleet = fleet

    def process(self, service: str) -> psutil.Process:
        return psutil.Process(int((self.cluster.directory / f"pids/{service}.pid").read_text()))

    def cpu_seconds(self) -> dict[str, float]:
        return {name: sum(self.process(name).cpu_times()[:2]) for name in SERVICES}

    @asynccontextmanager
    async def timed(self, count: int) -> AsyncIterator[dict]:
        """Fills in the rate at which the block did `count` things, and what each cost."""
        result: dict = {"count": count}
        before, began = self.cpu_seconds(), time.monotonic()
        yield result
        result["per_s"] = round(count / (time.monotonic() - began))
        result["cpu_ms_each"] = {
            name: round(1000 * (seconds - before[name]) / count, 3)
            for name, seconds in self.cpu_seconds().items()
        }

    async def until_quiet(self) -> None:
        """Wait until the services have done what the last trial left them."""
        while True:
            before = sum(self.cpu_seconds().values())
            await asyncio.sleep(0.3)
            if sum(self.cpu_seconds().values()) - before < 0.05:
                return

    async def gang_seconds(self) -> float:
        """From the submission until the last task has reached its agent."""
        others, began = self.fleet.running, time.monotonic()
        [job] = (await self.client.submit(job_of(GANG))).jobs
        await self.fleet.until(lambda: self.fleet.running == others + GANG)
        seconds = time.monotonic() - began
        await self.client.delete(job)
        await self.fleet.until(lambda: self.fleet.running == others)
        return seconds

    async def gang_start_ms(self, trials: int = 21) -> float:
        samples = []
        for _ in range(trials):
            samples.append(await self.gang_seconds())
            await asyncio.sleep(0.05)
        return round(1000 * statistics.median(samples), 2)

    async def grants(self, sizes: list[int]) -> dict:
        """Ask the scheduler itself, which announces a grant once it is stored. Then give all up."""
        connection = self.client.connection
        snapshot = OwnerUpdate(frame=Frame(snapshot=True), owner="scale")
        for size in sizes:
            request = ResourceRequest(id="task", count=size, resources=TASK_SIZE)
            snapshot.demands.append(
                Demand(id=os.urandom(8).hex(), requests=[request], minimum=size)
            )
        call = connection.scheduler.SyncDemands(metadata=connection.metadata)
        async with aclosing(joined(call)) as updates:
            held: set[int] = set()
            async with self.timed(sum(sizes)) as result:
                for part in split(snapshot):
                    await call.write(part)
                while len(held) < sum(sizes):
                    held.update(grant.id for grant in (await anext(updates)).grants)
            await call.write(OwnerUpdate(removed_demands=[each.id for each in snapshot.demands]))
            while held:
                held.difference_update((await anext(updates)).removed_grants)
        call.cancel()
        return result

    async def fill(self, tasks: int) -> dict:
        """Submit jobs, until every task has reached its agent."""
        manifests = [job_of(size) for size in gang_sizes(tasks)]
        async with self.timed(tasks) as result:
            for start in range(0, len(manifests), JOBS_PER_CALL):
                await self.client.submit(*manifests[start : start + JOBS_PER_CALL])
            await self.fleet.until(lambda: self.fleet.running == tasks)
        return result | {"jobs": len(manifests)}

    async def idle(self, seconds: float) -> dict:
        before = sum(self.cpu_seconds().values())
        await asyncio.sleep(seconds)
        used = sum(self.cpu_seconds().values()) - before
        rss = {name: self.process(name).memory_info().rss >> 20 for name in SERVICES}
        return {"percent_of_a_core": round(100 * used / seconds, 1), "rss_mib": rss}

    async def restart(self, service: str) -> dict:
        """From SIGKILL until it answers from its whole state, and until a new gang has started."""
        questions = {
            "scheduler": self.client.list_queues,
            "nodes": lambda: self.client.get_node("node-0"),
            "jobs": lambda: self.client.list_jobs(limit=1),
        }
        nodes, tasks, process = self.fleet.attached, self.fleet.running, self.process(service)
        began = time.monotonic()
        process.send_signal(signal.SIGKILL)
        while process.is_running():
            await asyncio.sleep(0.01)
        await questions[service]()
        answers = time.monotonic() - began
        starts = answers + await self.gang_seconds()
        await self.fleet.until(lambda: self.fleet.attached == nodes)
        whole = time.monotonic() - began
        if self.fleet.running != tasks:
            raise RuntimeError(f"restarting {service} cost {tasks - self.fleet.running} tasks")
        seconds = {"answers_s": answers, "starts_gang_s": starts, "all_attached_s": whole}
        return {name: round(value, 2) for name, value in seconds.items()}


async def measure(
    cluster: ClusterDir, config: ganger.ClientConfig, args: argparse.Namespace
) -> dict:
    tasks = args.nodes * TASKS_PER_NODE
    result: dict = {"nodes": args.nodes, "tasks": tasks}
    patient = ganger.ClientConfig(**vars(config) | {"retries": 999, "retry_interval_seconds": 0.1})
    async with (
        asyncio.timeout(args.time_limit),
        ganger.AsyncClient(patient) as client,
        aclosing(Fleet(cluster)) as fleet,
    ):
        trials = Trials(cluster, client, fleet)
        await fleet.grow_to(GANG)
        result["gang_start_idle_ms"] = await trials.gang_start_ms()
        await fleet.grow_to(args.nodes)
        steps = {
            "grants_to_singles": lambda: trials.grants([1] * int(args.nodes * PODS_PER_NODE)),
            "grants_to_gangs": lambda: trials.grants([*gang_sizes(tasks)]),
            "tasks_started": lambda: trials.fill(tasks),
            "gang_start_busy_ms": trials.gang_start_ms,
            "idle": lambda: trials.idle(args.idle_seconds),
        } | {f"restart_{name}": lambda name=name: trials.restart(name) for name in SERVICES}
        for name, step in steps.items():
            await trials.until_quiet()
            result[name] = await step()
            print(name, result[name], file=sys.stderr)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000, help="each runs ten tasks")
    parser.add_argument("--idle-seconds", type=float, default=20, help="pings come every 10")
    parser.add_argument("--time-limit", type=float, default=600, help="in seconds")
    args = parser.parse_args()
    if args.nodes < GANG:
        parser.error(f"--nodes must be at least {GANG}")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    gc.set_threshold(50_000)
    with (
        tempfile.TemporaryDirectory(prefix="ganger-") as directory,
        ganger.local_cluster(directory, nodes=0) as config,
    ):
        # Only now, so that the services have to see to their own limits.
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        result = uvloop.run(measure(ClusterDir.load(Path(directory)), config, args))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
