"""When a pod's containers are known to be dead. Until then nothing may take its task's place."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from ganger_agent.kubernetes.api import Json
from ganger_agent.kubernetes.nodes import is_ready

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
OVERDUE_SECONDS = 5.0
"""A kubelet has killed a pod by this long after its grace period."""
SILENCE_SECONDS = 60.0
"""A Node still counts as ready for nearly this long after its kubelet was last heard."""


class Kubelet(NamedTuple):
    ready: bool = False
    written_off: bool = True
    """Whether the kubelet's Node is gone, or an admin has said that the machine is off."""
    boot_id: str = ""


class Kubelets:
    """Of all Nodes, since one that no longer matches the agent's selector is not gone."""

    def __init__(self, changed: Callable[[str], None]) -> None:
        self._changed = changed
        self._names: dict[str, str] = {}
        self._known: dict[str, tuple[str, Kubelet]] = {}

    def get(self, name: str) -> Kubelet | None:
        return self._known[name][1] if name in self._known else None

    def changed(self, node: Json) -> None:
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        taints = node.get("spec", {}).get("taints", ())
        kubelet = Kubelet(
            is_ready(node),
            any(taint["key"] == OUT_OF_SERVICE for taint in taints),
            node.get("status", {}).get("nodeInfo", {}).get("bootID", ""),
        )
        before = self.get(name)
        self._names[uid], self._known[name] = name, (uid, kubelet)
        if kubelet != before:
            self._changed(name)

    def removed(self, uid: str) -> None:
        name = self._names.pop(uid)
        if name in self._known and self._known[name][0] == uid:
            del self._known[name]
            self._changed(name)


class Witness:
    """What one pod's Node lets one conclude, where its kubelet has not confirmed the pod's end."""

    def __init__(self, node: str, kubelet: Kubelet | None) -> None:
        self._node = node
        self._ready_since = math.inf
        self.kubelet = Kubelet()
        self.see(kubelet)

    def see(self, kubelet: Kubelet | None) -> None:
        self.kubelet = kubelet or self.kubelet._replace(written_off=True)
        since = min(self._ready_since, time.monotonic())
        self._ready_since = since if self.kubelet.ready else math.inf

    def is_dead(self, kill_time: float) -> bool:
        """A machine that is written off while it seems well gets until `kill_time` all the same."""
        written_off, ready = self.kubelet.written_off, self.kubelet.ready
        return written_off and (not ready or time.monotonic() >= kill_time + OVERDUE_SECONDS)

    def ready_for(self, seconds: float, since: float) -> bool:
        return time.monotonic() >= max(since, self._ready_since) + seconds

    @property
    def advice(self) -> str:
        return (
            f"the kubelet of {self._node} has not confirmed that its pod has ended, so nothing "
            "starts in its place. If that machine is off, an admin can delete its Node, or run "
            f"`kubectl taint node {self._node} {OUT_OF_SERVICE}=nodeshutdown:NoExecute`"
        )
