"""A pod that stands in for one that has ended, so that its volumes can be read.

It has the ended pod's node, image and security context, so it can read no more than that could. It
is marked as the agent's, so one that a killed agent leaves behind is removed as an orphan.
"""

import asyncio
import contextlib
import json
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from ganger.errors import GangerError, Reason
from ganger.v1.agent_pb2 import Assignment
from ganger.v1.task_pb2 import ExecCommand, ExecInput, ExecOutput
from ganger_agent.kubernetes.api import ApiError, Json, path_of
from ganger_agent.kubernetes.execs import PodExecs
from ganger_agent.kubernetes.objects import Objects
from ganger_agent.kubernetes.status import Status
from ganger_common.rpc.streams import TaskSet

AT_ONCE = 8
START_SECONDS, LIFE_SECONDS, POLL_SECONDS = 120, 86400, 0.25
_LASTING = {"persistentVolumeClaim", "hostPath", "nfs"}
_OF_THE_POD = (
    *("securityContext", "imagePullSecrets", "serviceAccountName", "tolerations"),
    *("hostNetwork", "hostUsers", "runtimeClassName"),
)
_OF_THE_CONTAINER = ("name", "image", "imagePullPolicy", "workingDir", "securityContext")


def reader_of(assignment: Assignment) -> Json:
    """The pod that could read a task's lasting volumes, for its journal. Empty if it has none."""
    pod = assignment.task.pod
    spec = json.loads(pod.manifest)["spec"]
    main = next(each for each in spec["containers"] if each["name"] == pod.main_container)
    volumes = {each["name"]: each for each in spec.get("volumes") or () if _LASTING & each.keys()}
    mounts = [
        each | {"readOnly": True}
        for each in main.get("volumeMounts") or ()
        if each["name"] in volumes and not each.get("subPathExpr")
    ]
    if not mounts:
        return {}
    container = {key: main[key] for key in _OF_THE_CONTAINER if key in main} | {
        "command": ["sh", "-c", f"sleep {LIFE_SECONDS}"],
        "volumeMounts": mounts,
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        # The reader must fit on a node that is full.
        "resources": {
            "requests": {"cpu": "0", "memory": "0"},
            "limits": {"cpu": "1", "memory": "256Mi"},
        },
    }
    reader = {key: spec[key] for key in _OF_THE_POD if key in spec} | {
        "nodeName": assignment.grant.node,
        "containers": [container],
        "volumes": [volumes[name] for name in dict.fromkeys(each["name"] for each in mounts)],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    return {"metadata": {"namespace": pod.namespace}, "spec": reader}


class ReaderPods:
    """Runs commands in pods that mount the volumes of pods that have ended."""

    def __init__(self, objects: Objects, background: TaskSet) -> None:
        self._objects = objects
        self._background = background
        self._room = asyncio.Semaphore(AT_ONCE)
        self.names: set[str] = set()
        """Of those in use. A pod's name stands for its task's id too."""

    async def run(
        self, pod: Json, command: ExecCommand, inputs: AsyncIterator[ExecInput]
    ) -> AsyncGenerator[ExecOutput, None]:
        name, namespace = f"ganger-cp-{uuid.uuid4().hex[:16]}", pod["metadata"]["namespace"]
        path, container = path_of("pods", namespace, name), pod["spec"]["containers"][0]["name"]
        async with self._room:
            self.names.add(name)
            try:
                await self._start(pod | {"metadata": {"name": name}}, namespace, container)
                outputs = PodExecs(self._objects.api, path).run(container, command, inputs)
                async with contextlib.aclosing(outputs):
                    async for output in outputs:
                        yield output
            finally:
                self.names.discard(name)
                self._background.start(self._delete(path))

    async def _start(self, pod: Json, namespace: str, container: str) -> None:
        name, cause = pod["metadata"]["name"], f"it was still waiting after {START_SECONDS} s"
        try:
            async with asyncio.timeout(START_SECONDS):
                await self._objects.create_own_pod(namespace, pod)
                while found := await self._objects.find_pod(namespace, name):
                    status = Status(found, container)
                    if status.running:
                        return
                    if ended := status.result(0):
                        cause = ended.get("message") or "its image needs sh and sleep"
                        break
                    if trouble := status.trouble:
                        cause = trouble.message
                        if trouble.hopeless:
                            break
                    await asyncio.sleep(POLL_SECONDS)
                else:
                    cause = "it was deleted"
        except ApiError as error:
            cause = str(error)
        except TimeoutError:
            pass
        raise GangerError(Reason.WRONG_STATE, f"no pod starts to read its volumes: {cause}")

    async def _delete(self, path: str) -> None:
        with contextlib.suppress(ApiError):
            await self._objects.api.delete(path, grace=0)


@dataclass(frozen=True)
class PodVolumes:
    """The `LastingVolumes` of one task."""

    readers: ReaderPods
    pod: Json
    find_kept: Callable[[str, list[str]], Awaitable[Json | None]]

    async def kept(self, path: str) -> Json | None:
        return await self.find_kept(path, self.paths)

    @property
    def paths(self) -> list[str]:
        mounts = self.pod["spec"]["containers"][0]["volumeMounts"] if self.pod else ()
        return [each["mountPath"] for each in mounts]

    def exec(
        self, command: ExecCommand, inputs: AsyncIterator[ExecInput]
    ) -> AsyncGenerator[ExecOutput, None]:
        return self.readers.run(self.pod, command, inputs)
