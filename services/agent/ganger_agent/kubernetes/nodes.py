"""Kubernetes' Nodes as Ganger's: what is allocatable, less what others' pods hold."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from ganger.limits import MAX_AMOUNT, MAX_GPUS, MAX_LABELS
from ganger.runtimes import Runtime
from ganger.units import MIB, parse_quantity, resource_name
from ganger.v1.agent_pb2 import Gpu, NodeReport
from ganger.v1.grant_pb2 import Grant
from ganger_agent.kubernetes.api import Json
from ganger_agent.runtime import Listener, NodesChanged
from ganger_agent.settings import AgentSettings

PARTITION_LABEL, RACK_LABEL = "ganger/partition", "ganger/rack"
_NOT_SCHEDULED = ("ephemeral-storage", "hugepages-", "attachable-volumes-", "pods")
_CONDITION_TAINTS = "node.kubernetes.io/"
_LEFT = "it has left the Kubernetes cluster, or no longer matches the agent's selector"

Thousandths = Counter[str]


class Nodes:
    """Makes a report for each Kubernetes Node, from the Node and the pods on it."""

    def __init__(self, settings: AgentSettings, listener: Listener) -> None:
        self._settings = settings
        self._listener = listener
        self._names: dict[str, str] = {}
        self._nodes: dict[str, Json] = {}
        self._pods: dict[str, tuple[str, Thousandths]] = {}
        self._held: defaultdict[str, Thousandths] = defaultdict(Counter)
        self._grants: defaultdict[str, dict[int, Grant]] = defaultdict(dict)
        self._reports: dict[str, NodeReport] = {}
        self._stale: dict[str, None] = {}

    def reports(self) -> list[NodeReport]:
        self._announce()
        return list(self._reports.values())

    def changed(self, node: Json) -> None:
        name = self._names[node["metadata"]["uid"]] = node["metadata"]["name"]
        node.setdefault("status", {}).pop("images", None)
        self._nodes[name] = node
        self._touch(name)

    def removed(self, uid: str) -> None:
        name = self._names.pop(uid)
        if name in self._nodes and self._nodes[name]["metadata"]["uid"] == uid:
            del self._nodes[name]
            self._touch(name)

    def count_pod(self, pod: Json) -> None:
        """Take the requests of a pod that is no task's off its node's size."""
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        if not node or pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
            self.discount_pod(uid)
        elif self._pods.get(uid) != (entry := (node, _requests(pod["spec"]))):
            self.discount_pod(uid)
            self._pods[uid] = entry
            self._held[node].update(entry[1])
            self._touch(node)

    def discount_pod(self, uid: str) -> None:
        if entry := self._pods.pop(uid, None):
            node, requests = entry
            self._held[node] -= requests
            self._touch(node)

    def occupy(self, grant: Grant) -> None:
        self._grants[grant.node][grant.id] = grant
        # A grant from before a restart may have an index beyond the node's count.
        report = self._reports.get(grant.node)
        if report is None or max(grant.gpus, default=-1) >= len(report.gpus):
            self._touch(grant.node)

    def vacate(self, grant: Grant) -> None:
        self._grants[grant.node].pop(grant.id, None)
        if grant.node not in self._nodes:
            self._touch(grant.node)

    def _touch(self, name: str) -> None:
        if not self._stale:
            asyncio.get_running_loop().call_soon(self._announce)
        self._stale[name] = None

    def _announce(self) -> None:
        stale, self._stale = self._stale, {}
        news = []
        for name in stale:
            before = self._reports.pop(name, None)
            if name in self._nodes:
                report = self._reports[name] = self._report(self._nodes[name], before)
            elif self._grants[name]:
                # The node's tasks may run on, and must still be heard of.
                report = self._reports[name] = NodeReport()
                report.CopyFrom(before or self._report({"metadata": {"name": name}}, None))
                report.fault = _LEFT
            elif before is None:
                continue
            else:
                report = NodeReport(name=name, runtime=Runtime.KUBERNETES, removed=True)
            if report != before:
                news.append(report)
        if news:
            self._listener(NodesChanged(news))

    def _report(self, node: Json, before: NodeReport | None) -> NodeReport:
        name, labels = node["metadata"]["name"], node["metadata"].get("labels", {})
        status = node.get("status", {})
        allocatable, held = _thousandths(status.get("allocatable", {})), self._held[name]
        free = {key: max(amount - held[key], 0) / 1000 for key, amount in allocatable.items()}
        resources = {
            resource_name(key): min(amount // MIB if key == "memory" else amount, MAX_AMOUNT)
            for key, amount in free.items()
            if not key.startswith(_NOT_SCHEDULED)
        }
        gpus = self._gpus(name, min(int(resources.get("gpu", 0)), MAX_GPUS), before)
        # Each pod is granted one port, so the range's length is the room for pods.
        first, last = self._settings.ports
        ports = range(first, last + 1)[: int(free.get("pods", last))]
        taints = [t for t in node.get("spec", {}).get("taints", ()) if t["effect"][:2] == "No"]
        addresses = status.get("addresses", ())
        return NodeReport(
            name=name,
            runtime=Runtime.KUBERNETES,
            tasks_run_on=True,
            address=next((a["address"] for a in addresses if a["type"] == "InternalIP"), name),
            resources=resources | {"gpu": len(gpus)},
            gpus=gpus,
            partition=labels.get(PARTITION_LABEL, self._settings.partition),
            rack=labels.get(RACK_LABEL, self._settings.rack),
            labels=_bounded(labels | dict(self._settings.labels)),
            taints=sorted(
                f"{taint['key']}={taint.get('value', '')}:{taint['effect']}"
                for taint in taints
                if not taint["key"].startswith(_CONDITION_TAINTS)
            ),
            first_port=ports[0] if ports else 0,
            last_port=ports[-1] if ports else 0,
            fault=_fault(node, taints),
        )

    def _gpus(self, node: str, count: int, before: NodeReport | None) -> list[Gpu]:
        """The kubelet picks the devices, so indices only count. Those in use are the last to go."""
        used = sorted(index for grant in self._grants[node].values() for index in grant.gpus)
        had = [gpu.index for gpu in before.gpus] if before else []
        kept = list(dict.fromkeys([*used, *had, *range(count)]))[:count]
        return [Gpu(index=index) for index in sorted(kept)]


def is_ready(node: Json) -> bool:
    conditions = node.get("status", {}).get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def _fault(node: Json, taints: Iterable[Json]) -> str:
    if node.get("spec", {}).get("unschedulable"):
        return "it is cordoned in Kubernetes"
    if not is_ready(node):
        return "Kubernetes says that it is not ready"
    keys = (taint["key"] for taint in taints if taint["key"].startswith(_CONDITION_TAINTS))
    return next((f"Kubernetes has tainted it {key}" for key in keys), "")


def _bounded(labels: dict[str, str]) -> dict[str, str]:
    """Feature discovery can label a node with more processor flags than the cluster takes."""
    keys = sorted(labels, key=lambda key: (key.startswith("feature.node.kubernetes.io/"), key))
    return {key: labels[key] for key in keys[:MAX_LABELS]}


def _requests(spec: Json) -> Thousandths:
    """As the kubelet counts them: the most that the pod needs at any one time."""

    def of(holder: Json) -> Thousandths:
        return _thousandths(holder.get("resources", {}).get("requests", {}))

    running: Thousandths = Counter()
    peak: Thousandths = Counter()
    for container in spec.get("initContainers", ()):
        during = running + of(container)
        peak |= during
        if container.get("restartPolicy") == "Always":
            running = during
    peak |= sum(map(of, spec["containers"]), running)
    return (peak | of(spec)) + _thousandths(spec.get("overhead", {})) + Counter(pods=1000)


def _thousandths(amounts: Mapping[str, str]) -> Thousandths:
    return Counter({name: _quantity(text) for name, text in amounts.items()})


@lru_cache(maxsize=4096)
def _quantity(text: str) -> int:
    return math.ceil(parse_quantity(text) * 1000)
