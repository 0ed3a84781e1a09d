"""Time Ganger and the stock kube-scheduler at getting one-GPU pods bound, on one real API server.

    tests/system/kubernetes/local-kubernetes.sh -- .venv/bin/python -m benchmarks.kubernetes_bind

The Nodes are only objects. Each side's clock runs from its first request until a watch has seen
every pod with a node. Ganger's pods come from one submission of JAXJobs, through its scheduler and
an agent with the shipped RBAC, whose Services follow, mostly off the clock.
kube-scheduler, with its rate limit lifted, gets copies of the pods, made over as many connections.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing
from pathlib import Path

import psutil
import uvloop

from ganger_agent.kubernetes.api import Api, Json, path_of
from ganger_agent.kubernetes.mirror import Mirror
from ganger_agent.kubernetes.objects import POD_CALLS, Objects
from ganger_common.rpc.streams import background_tasks
from tests.system.kubernetes.testbed import agents_kubeconfig, kubectl
from tests.system.runtimes import RuntimeCluster, image_job

GPUS_PER_NODE = 8
GANG = 8
PATIENCE_SECONDS = 600
ONE_GPU = {"limits": {"nvidia.com/gpu": 1, "cpu": 1, "memory": "1Gi"}}


async def create_all(api: Api, path: str, bodies: Iterable[Json]) -> None:
    waiting = iter(bodies)

    async def work() -> None:
        for body in waiting:
            await api.create(path, body)

    await asyncio.gather(*(work() for _ in range(POD_CALLS)))


def node(number: int) -> Json:
    size = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(GPUS_PER_NODE)}
    status = {"capacity": size, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": f"node-{number}"}, "status": status}


def cpu_seconds() -> float:
    """Of all processes, which in the testbed's namespace are only this run's."""
    return sum(sum(each.info["cpu_times"][:2]) for each in psutil.process_iter(["cpu_times"]))


async def time_binding(
    side: str, api: Api, namespace: str, count: int, begin: Callable[[], Awaitable[object]]
) -> tuple[float, list[Json]]:
    """Seconds until so many pods are bound, and those pods."""
    bound: dict[str, Json] = {}
    done = asyncio.Event()

    def see(pod: Json) -> None:
        if pod["metadata"]["namespace"] == namespace and pod["spec"].get("nodeName"):
            bound[pod["metadata"]["name"]] = pod
        if len(bound) == count:
            done.set()

    watch = Mirror(api, "pods", see, lambda uid: None)
    await watch.load()
    async with background_tasks(watch.follow()), asyncio.timeout(PATIENCE_SECONDS):
        began, spent = time.monotonic(), cpu_seconds()
        await begin()
        await done.wait()
        seconds, spent = time.monotonic() - began, cpu_seconds() - spent
    if side:
        rate = f"{count / seconds:5.0f} pods/s"
        print(f"{side:15} {seconds:6.1f} s {rate} {spent:6.1f} s of CPU", file=sys.stderr)
    pods = list(bound.values())
    crowding = Counter(pod["spec"]["nodeName"] for pod in pods)
    assert max(crowding.values()) <= GPUS_PER_NODE, "a node has more pods than GPUs"
    return seconds, pods


async def time_ganger(api: Api, directory: Path, count: int) -> tuple[float, list[Json]]:
    env = {"KUBECONFIG": str(agents_kubeconfig(directory / "kubeconfig", "default"))}
    cluster = RuntimeCluster(directory / "cluster")
    try:
        cluster.start("--runtime=kubernetes", env=env)
        sizes = [min(GANG, count - done) for done in range(0, count, GANG)]
        jobs = [image_job("trainer", "train", workers=n, resources=ONE_GPU) for n in sizes]
        return await time_binding(
            "Ganger", api, "default", count, lambda: asyncio.to_thread(cluster.submit, *jobs)
        )
    finally:
        # Stopped in good order it would delete its pods, which no kubelet would confirm.
        if (cluster.directory / "pids/jobs.pid").exists():
            supervisor = psutil.Process(cluster.pid("jobs")).parent()
            for process in [supervisor, *supervisor.children()]:
                process.kill()
        cluster.stop()


async def time_scheduler(api: Api, directory: Path, pods: list[Json]) -> float:
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": os.environ["KUBECONFIG"], "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
    }
    (directory / "scheduler.json").write_text(json.dumps(settings))
    command = ["kube-scheduler", f"--config={directory}/scheduler.json", "--secure-port=0"]
    unbound = [
        {
            "metadata": {key: pod["metadata"][key] for key in ("name", "labels", "annotations")},
            "spec": pod["spec"] | {"nodeName": ""},
        }
        for pod in pods
    ]

    async def bind(side: str, namespace: str, bodies: list[Json]) -> float:
        kubectl("create", "namespace", namespace)
        path = path_of("pods", namespace)
        timed = time_binding(
            side, api, namespace, len(bodies), lambda: create_all(api, path, bodies)
        )
        return (await timed)[0]

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as scheduler:
        try:
            await bind("", "warm-up", unbound[:1])
            return await bind("kube-scheduler", "stock", unbound)
        finally:
            scheduler.kill()


async def remove_pods(api: Api, pods: list[Json]) -> None:
    waiting, objects = iter(pods), Objects(api, "benchmark", "")

    async def work() -> None:
        for pod in waiting:
            await objects.remove_pod(pod)

    await asyncio.gather(*(work() for _ in range(POD_CALLS)))


async def compare(nodes: int, count: int) -> tuple[float, float]:
    kubectl("version")
    with tempfile.TemporaryDirectory() as name:
        async with aclosing(await Api.connect(None)) as api:
            await create_all(api, "/api/v1/nodes", map(node, range(nodes)))
            ours, pods = await time_ganger(api, Path(name), count)
            await remove_pods(api, pods)
            theirs = await time_scheduler(api, Path(name), pods)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=5000)
    options = parser.parse_args()
    if not 0 < options.pods < options.nodes * GPUS_PER_NODE:
        parser.error(f"the pods must fit the nodes, which have {GPUS_PER_NODE} GPUs each")
    ours, theirs = uvloop.run(compare(options.nodes, options.pods))
    rates = {"ganger_pods_per_s": options.pods / ours, "pods_per_s": options.pods / theirs}
    print(json.dumps(vars(options) | {name: round(rate, 1) for name, rate in rates.items()}))


if __name__ == "__main__":
    main()
