"""Run many short jobs beside one long job, and watch each service's resident memory.

Exits 1 unless every reading from a quarter of the jobs on is within 10% of the one taken there.
The services and the agent are real processes with the default settings.
"""

import argparse
import asyncio
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import psutil
import uvloop
from light_agents import Fleet, LightAgent

import ganger
from ganger.v1 import task_pb2
from ganger.v1.agent_pb2 import Assignment
from ganger.v1.job_pb2 import JOB_STATE_FAILED, JOB_STATE_RUNNING, JOB_STATE_SUCCEEDED
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.identity import Identity, Role
from ganger_common.settings import SERVICES

PROCESSES = (*SERVICES, "agent-0")
QUEUES = "queues: {default: {max_lifetime: 30d}}\n"
NODE_SIZE = {"vcores": 256, "memory": 2**20, "gpu": 64, "real": 1000}
USERS = ("bin", "daemon", "nobody")
"""Every Linux has these accounts, which an agent that is root needs."""
JOBS_PER_CALL = 25
READINGS = 20
TOLERANCE = 0.1


class QuickAgent(LightAgent):
    """Its tasks end at once, as `true` or `false` would."""

    def __init__(self, fleet: Fleet, index: int) -> None:
        super().__init__(fleet, index)
        self._node.resources["light"] = 1000

    def _assign(self, assignment: Assignment) -> task_pb2.TaskStatus:
        status = super()._assign(assignment)
        if status.state == task_pb2.TASK_STATE_RUNNING:
            status.state, status.outcome = task_pb2.TASK_STATE_ENDED, task_pb2.TASK_OUTCOME_EXITED
            status.end_time = time.time()
            status.exit_code = int("false" in assignment.task.containers[0].command)
        return status


def resources(rng: random.Random) -> dict[str, float]:
    """Most jobs are of 60 common shapes, and one in ten asks for its own amount of memory."""
    return {
        "vcores": rng.choice([0.5, 1, 2]),
        "memory": rng.randint(256, 8192) if rng.random() < 0.1 else 512 * rng.choice([1, 2, 4, 8]),
        "gpu": rng.choice([0, 0.1, 0.25, 0.5, 1]),
    }


async def run_batch(client: ganger.AsyncClient, numbers: range, agent: str) -> None:
    """One job in 25 fails, one has two replicas, and one can never start and is cancelled."""
    rng, manifests = random.Random(numbers.start), []
    for place, number in enumerate(numbers):
        asked = resources(rng) | ({f"licence-{number}": 1} if place == 0 else {agent: 1})
        command, replicas = ["false" if place == 1 else "true"], 2 if place == 2 else 1
        manifests.append(
            ganger.command_job(command, name=f"job-{number}", replicas=replicas, resources=asked)
        )
    limit = rng.choice([None, rng.randint(3600, 86400)])
    jobs = (await client.submit(*manifests, time_limit=limit, working_directory="/")).jobs
    await client.cancel(jobs[0])
    for place, job in enumerate(await client.wait_all(jobs)):
        if job.state != (JOB_STATE_FAILED if place < 2 else JOB_STATE_SUCCEEDED):
            raise RuntimeError(f"{job.name} did not end as planned: {job.conditions[-1].message}")


def read_memory(cluster: ClusterDir) -> dict[str, tuple[int, float]]:
    """Each process's id, and its resident MiB."""
    pids = {name: int((cluster.directory / f"pids/{name}.pid").read_text()) for name in PROCESSES}
    return {
        name: (pid, psutil.Process(pid).memory_info().rss / 2**20) for name, pid in pids.items()
    }


async def measure(cluster: ClusterDir, jobs: int, real_every: int) -> list[dict]:
    light = [asyncio.create_task(QuickAgent(Fleet(cluster), n).run()) for n in range(1, 5)]
    tokens = [cluster.tokens.issue(Identity(user, Role.USER), 86400) for user in USERS]
    clients = [ganger.AsyncClient(cluster.client_config(token)) for token in tokens]
    long = ganger.command_job(["sleep", "infinity"], name="long", resources={"real": 1})
    await clients[0].submit(long, working_directory="/")
    readings, began, step = [], time.monotonic(), jobs // READINGS
    print(f"{'jobs':>8}{'seconds':>9}", *(f"{name:>10}" for name in PROCESSES), "(MiB)")
    for done in range(step, jobs + 1, step):
        starts = iter(range(done - step, done, JOBS_PER_CALL))

        async def work(client: ganger.AsyncClient, starts=starts) -> None:
            for start in starts:
                agent = "light" if start // JOBS_PER_CALL % real_every else "real"
                await run_batch(client, range(start, start + JOBS_PER_CALL), agent)

        await asyncio.gather(*map(work, clients * 2))
        readings.append(read_memory(cluster))
        sizes = (f"{size:10.1f}" for _, size in readings[-1].values())
        print(f"{done:8}{time.monotonic() - began:9.0f}", *sizes, flush=True)
    if (await clients[0].get("long")).state != JOB_STATE_RUNNING:
        raise RuntimeError("the long job did not last")
    for agent in light:
        agent.cancel()
    return readings


def is_flat(name: str, readings: list[tuple[int, float]]) -> bool:
    pids, sizes = zip(*readings, strict=True)
    if len(set(pids)) > 1:
        print(f"{name}: it was restarted")
        return False
    base, *later = sizes[READINGS // 4 - 1 :]
    growth = max(later) / base - 1
    print(f"{name}: {base:.1f} MiB, then at most {max(later):.1f} ({growth:+.1%})")
    return growth <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200_000)
    parser.add_argument(
        "--real-every",
        type=int,
        default=1,
        metavar="N",
        help="only one job in N runs on the real agent, and the rest on light ones",
    )
    args = parser.parse_args()
    if args.real_every < 1:
        parser.error("--real-every must be at least 1")
    if args.jobs <= 0 or args.jobs % (READINGS * JOBS_PER_CALL):
        parser.error(f"--jobs must be a multiple of {READINGS * JOBS_PER_CALL}")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with tempfile.TemporaryDirectory(prefix="ganger-") as scratch:
        queues, directory = Path(scratch, "queues.yaml"), Path(scratch, "cluster")
        queues.write_text(QUEUES)
        with ganger.local_cluster(directory, resources=NODE_SIZE, queues=queues, trial=True):
            readings = uvloop.run(measure(ClusterDir.load(directory), args.jobs, args.real_every))
    flat = [is_flat(name, [each[name] for each in readings]) for name in PROCESSES]
    sys.exit(0 if all(flat) else 1)


if __name__ == "__main__":
    main()
