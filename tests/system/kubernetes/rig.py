"""The Kubernetes runtime in this process, against the stand-in server."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager

from ganger.config import ClientConfig
from ganger.v1 import task_pb2
from ganger.v1.agent_pb2 import Assignment
from ganger.v1.grant_pb2 import Grant
from ganger_agent.kubernetes.runtime import open_kubernetes_runtime
from ganger_agent.runtime import Lease
from ganger_agent.settings import AgentSettings
from ganger_common.rpc.streams import background_tasks
from tests.system.kubernetes.fake_server import FakeKubernetes

SIZE = {"cpu": "8", "memory": "16Gi", "nvidia.com/gpu": "4", "pods": "110", "hugepages-1Gi": "0"}
READY = {"allocatable": SIZE, "conditions": [{"type": "Ready", "status": "True"}]}
NOON = "2030-01-01T12:00:00Z"


class Rig(FakeKubernetes):
    async def open(self, *, leased=True, **options):
        await self.stack.aclose()
        self.events = []
        config = ClientConfig(scheduler="", nodes="", jobs="", token="")
        settings = AgentSettings(config, self.home, "k", kubeconfig=self.kubeconfig, **options)
        opened = open_kubernetes_runtime(settings, self.events.append)
        self.runtime = await self.stack.enter_async_context(opened)
        if leased:
            self.runtime.perform(Lease(0, 60))

    async def tend(self, *orders, **options):
        await self.open(**options)
        for order in orders:
            self.runtime.perform(order)
        await self.stack.enter_async_context(background_tasks(self.runtime.tend()))

    async def until(self, condition):
        async with asyncio.timeout(20):
            while not (value := condition()):
                await asyncio.sleep(0.005)
        return value

    async def event(self, kind):
        return await self.until(lambda: next((e for e in self.events if isinstance(e, kind)), None))

    def nodes(self):
        return {node.name: node for node in self.runtime.nodes()}

    def asked(self, verb, kind):
        return [detail for *call, detail in self.requests if call == [verb, kind]]

    def drop_out_of_touch(self):
        self.watchable.clear()
        self.end_watches()

    def forget_history(self):
        self.oldest = len(self.history)
        self.watchable.set()


@asynccontextmanager
async def open_rig(tmp_path):
    rig = Rig()
    rig.home, rig.kubeconfig, rig.stack = tmp_path, str(tmp_path / "config"), AsyncExitStack()
    config = {
        "clusters": [{"name": "c", "cluster": {"server": await rig.start()}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (tmp_path / "config").write_text(json.dumps(config))
    rig.put("nodes", "n", status=READY)
    yield rig
    await rig.stack.aclose()
    await rig.runner.cleanup()


def assignment(gpus=(), grace=30, **container):
    spec = {"containers": [{"name": "main"} | container]}
    manifest = json.dumps({"metadata": {"name": "p"}, "spec": spec})
    pod = task_pb2.KubernetesPod(namespace="default", manifest=manifest, main_container="main")
    task = task_pb2.Task(id="t", name="p", user="ada", pod=pod, grace_seconds=grace)
    return Assignment(task=task, grant=Grant(id=1, node="n", gpus=gpus))


def main(**state):
    return [{"name": "main", "state": state}]
