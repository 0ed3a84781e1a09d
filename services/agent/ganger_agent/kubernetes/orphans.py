"""This agent's pods that are no task's. They get their grace period, and are then removed."""

import asyncio
import contextlib
from collections.abc import Container, Iterator

import structlog

from ganger.snapshots.listing import POD_HOLD_SECONDS
from ganger_agent.kubernetes.api import ApiError, Json, path_of
from ganger_agent.kubernetes.init import is_held
from ganger_agent.kubernetes.kubelets import Kubelet, Kubelets
from ganger_agent.kubernetes.objects import SECRET_ANNOTATION, TASK_ANNOTATION, Objects, secret_name
from ganger_agent.kubernetes.status import Status
from ganger_common.rpc.streams import TaskSet

RECHECK_SECONDS = 5.0

log = structlog.get_logger()


class Orphan:
    def __init__(self, pod: Json) -> None:
        metadata = pod["metadata"]
        self.pod = pod
        self.path = path_of("pods", metadata["namespace"], metadata["name"])
        self.task_id: str = metadata.get("annotations", {}).get(TASK_ANNOTATION, "")
        self.gone = False
        self.refusal = ""
        self.news = asyncio.Event()


class Orphans:
    """Stops and removes the pods that have this agent's label but belong to no task."""

    def __init__(
        self, objects: Objects, kubelets: Kubelets, tasks: Container[str], background: TaskSet
    ) -> None:
        self._tasks = tasks
        self._objects = objects
        self._kubelets = kubelets
        self._background = background
        self._known: dict[str, Orphan] = {}

    def see(self, pod: Json) -> None:
        if orphan := self._known.get(uid := pod["metadata"]["uid"]):
            orphan.pod = pod
            orphan.news.set()
        else:
            orphan = self._known[uid] = Orphan(pod)
            log.info("removing an orphan", pod=orphan.path)
            self._background.start(self._remove(orphan))

    def forget(self, uid: str) -> None:
        if orphan := self._known.pop(uid, None):
            orphan.gone = True
            orphan.news.set()

    def claim(self, task_id: str) -> Iterator[Json]:
        """The pods of a task that the agent has been told of only now."""
        for uid, orphan in list(self._known.items()):
            if orphan.task_id == task_id:
                self.forget(uid)
                yield orphan.pod

    def at(self, path: str) -> Orphan | None:
        return next((orphan for orphan in self._known.values() if orphan.path == path), None)

    async def _remove(self, orphan: Orphan) -> None:
        while not orphan.gone:
            orphan.news.clear()
            try:
                await self._advance(orphan.pod)
            except ApiError as error:
                if str(error) != orphan.refusal:
                    log.warning("cannot delete an orphan", pod=orphan.path, cause=str(error))
                orphan.refusal = str(error)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(orphan.news.wait(), RECHECK_SECONDS)
        if orphan.task_id not in self._tasks:
            metadata = orphan.pod["metadata"]
            has_secret = metadata.get("annotations", {}).get(SECRET_ANNOTATION)
            secret = secret_name(orphan.task_id) if has_secret else ""
            namespace, name = metadata["namespace"], metadata["name"]
            await self._objects.delete_rest(orphan.task_id, namespace, name, secret)

    async def _advance(self, pod: Json) -> None:
        status, spec = Status(pod, ""), pod.get("spec", {})
        kubelet = self._kubelets.get(spec.get("nodeName", "")) or Kubelet()
        if status.over or (kubelet.written_off and not kubelet.ready):
            await self._objects.remove_pod(pod)
        elif not status.deleted:
            # Nobody will read its working directory.
            hold = POD_HOLD_SECONDS if is_held(spec) else 0
            await self._objects.stop_pod(pod, spec.get("terminationGracePeriodSeconds", 30) - hold)
