"""TFJob: `TF_CONFIG`, and success by the chief or by worker 0."""

import json
from collections.abc import Mapping, Set
from functools import cached_property
from typing import Any

from ganger_jobs.documents.fields import Fields
from ganger_jobs.frameworks.base import NOBODY, Framework, Settings
from ganger_jobs.frameworks.network import Network
from ganger_jobs.model.spec import CleanPodPolicy, ReplicaGroup, ReplicaId


class TensorFlowSettings(Settings, frozen=True):
    all_workers: bool
    """`successPolicy: AllWorkers`."""
    dynamic: bool
    """`enableDynamicWorker`."""


class TensorFlow(Framework):
    """The rules of a TFJob: a collective, or workers around parameter servers."""

    kind = "TFJob"
    specs_field = "tfReplicaSpecs"
    types = ("Chief", "Master", "PS", "Worker", "Evaluator")
    other_types_allowed = True
    main_container = "tensorflow"
    port_name = "tfjob-port"
    default_port = 2222
    injects_into_all_containers = False
    max_replicas = 2_000  # TF_CONFIG lists them all, and must fit in one variable.
    settings_type = TensorFlowSettings
    settings: TensorFlowSettings

    @classmethod
    def read_settings(
        cls, spec: Fields, groups: Mapping[str, Fields], counts: Mapping[str, int]
    ) -> TensorFlowSettings:
        if "Chief" in groups and "Master" in groups:
            raise groups["Master"].error("a TFJob may have a Chief or a Master, not both")
        all_workers = bool(spec.choice("successPolicy", ["AllWorkers"]))
        has_chief = counts.get("Chief") or counts.get("Master")
        if has_chief and all_workers:
            spec.warn("has no effect: the chief decides when the job is done", "successPolicy")
        if not has_chief and not counts.get("Worker"):
            spec.warn("with no Chief, Master or Worker the job never succeeds", cls.specs_field)
        return TensorFlowSettings(all_workers, dynamic=spec.flag("enableDynamicWorker"))

    @cached_property
    def collective(self) -> frozenset[ReplicaId]:
        if self.settings.dynamic or self.spec.replicas_of("PS"):
            return NOBODY
        return self._chiefs | self._workers

    @cached_property
    def leaders(self) -> frozenset[ReplicaId]:
        return self._chiefs or self._workers or frozenset(self.spec.replicas)

    def has_succeeded(self, succeeded: Set[ReplicaId], failed: Set[ReplicaId] = NOBODY) -> bool:
        if self._chiefs:
            return self._chiefs <= succeeded
        if not self.settings.all_workers and ReplicaId("Worker", 0) in succeeded:
            return True
        # Dynamic workers that failed, worker 0 among them, must not keep the job from ending.
        ended = succeeded | failed if self.settings.dynamic and failed else succeeded
        return self._workers <= ended and not self._workers.isdisjoint(succeeded)

    def has_failed(self, failed: Set[ReplicaId]) -> bool:
        nobody_left = not self._chiefs and bool(self._workers) and self._workers <= failed
        return nobody_left or super().has_failed(failed)

    def tolerates_failure(self, replica: ReplicaId) -> bool:
        return self.settings.dynamic and replica.type == "Worker"

    def lingers(self, replica: ReplicaId) -> bool:
        return replica.type == "Evaluator"

    def serves(self, replica: ReplicaId) -> bool:
        if replica.type == "Worker" and self.spec.replicas_of("PS"):
            # Under ParameterServerStrategy workers are servers too. Only the manifest can tell.
            return self.spec.run_policy.clean_pod_policy is not CleanPodPolicy.NONE
        return replica.type == "PS"

    def ports_needed(self, group: ReplicaGroup) -> int:
        return int(self._distributed)

    def smallest_gang(self) -> int:
        if not self.settings.dynamic:
            return len(self.spec.replicas)
        return len(self.spec.replicas_of("Chief", "Master", "PS")) + bool(self._workers)

    def variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        if not self._distributed:
            return {}
        task = _compact({"type": replica.type.lower(), "index": replica.index})
        if self.settings.dynamic:
            return {"TF_CONFIG": f'{{"cluster":{self._sparse(replica, network)},"task":{task}}}'}
        cluster = network.shared("cluster", lambda: self._cluster(network))
        return {"TF_CONFIG": f'{{"cluster":{cluster},"task":{task},"environment":"cloud"}}'}

    def labels(self, replica: ReplicaId) -> dict[str, str]:
        labels = super().labels(replica)
        labels.pop("training.kubeflow.org/job-role", None)
        if replica in (self._chiefs or [ReplicaId("Worker", 0)]):
            labels["training.kubeflow.org/job-role"] = "master"
        return labels

    def dialled_by(self, replica_type: str) -> frozenset[ReplicaId]:
        if self.settings.dynamic:
            return frozenset(self.spec.replicas_of("PS")) if replica_type == "Worker" else NOBODY
        # An evaluator only reads checkpoints: it is listed, but neither dials nor is dialled.
        if replica_type == "Evaluator":
            return NOBODY
        return frozenset(self.spec.replicas).difference(self.spec.replicas_of("Evaluator"))

    def _cluster(self, network: Network) -> str:
        types = sorted((group.type for group in self.spec.groups), key=str.lower)
        return _compact({name.lower(): self._endpoints(name, network) for name in types})

    def _sparse(self, replica: ReplicaId, network: Network) -> str:
        own = network.endpoint(replica, qualified=True)
        if replica.type != "Worker":
            return _compact({"worker": {}, "ps": [own] if replica.type == "PS" else []})
        has_servers = any(group.type == "PS" for group in self.spec.groups)
        servers = self._endpoints("PS", network) if has_servers else None
        return _compact({"worker": {str(replica.index): own}, "ps": servers})

    def _endpoints(self, replica_type: str, network: Network) -> list[str]:
        replicas = self.spec.replicas_of(replica_type)
        return [network.endpoint(replica, qualified=True) for replica in replicas]

    @cached_property
    def _distributed(self) -> bool:
        return len(self.spec.replicas_of(*self.types)) != 1

    @cached_property
    def _chiefs(self) -> frozenset[ReplicaId]:
        return frozenset(self.spec.replicas_of("Chief", "Master"))

    @cached_property
    def _workers(self) -> frozenset[ReplicaId]:
        return frozenset(self.spec.replicas_of("Worker"))


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
