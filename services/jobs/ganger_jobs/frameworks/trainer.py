"""TrainJob: the replicated jobs of a JobSet, of which the trainers follow one ML policy."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Self

import msgspec

from ganger.v1 import task_pb2
from ganger_jobs.documents.fields import Fields
from ganger_jobs.documents.training_runtimes import API_VERSION
from ganger_jobs.frameworks.base import JOB_SET_LABEL, NOBODY, Framework, Settings
from ganger_jobs.frameworks.jax import Jax, jax_variables
from ganger_jobs.frameworks.mpi import Mpi, MpiSettings
from ganger_jobs.frameworks.network import Network
from ganger_jobs.frameworks.pytorch import PyTorch, PyTorchSettings
from ganger_jobs.model.spec import JobSpec, ReplicaGroup, ReplicaId, RestartPolicy

LAUNCHER, NODE = "launcher", "node"


class JobSet(msgspec.Struct, frozen=True):
    """How a TrainJob's replica types, which are its replicated jobs, depend on each other."""

    policy: str
    """A key of `POLICIES`."""
    trainers: list[str]
    """The first types. Any other is a step, such as an initializer, that restarts alone."""
    after_start: dict[str, list[str]]
    after_success: dict[str, list[str]]
    targets: list[str]
    """The types whose success is the job's."""
    any_target: bool
    coordinator: tuple[str, int] | None
    injects_everywhere: bool
    """Whether the trainers' other containers get the policy's variables too."""


class TrainJobSettings(Settings, frozen=True):
    job_set: JobSet


class TrainJob(Framework):
    """A TrainJob with no ML policy. Each policy adds the class of the v1 kind that is like it."""

    kind = "TrainJob"
    api_versions: ClassVar[tuple[str, ...]] = (API_VERSION,)
    specs_field = "replicatedJobs"
    types: ClassVar[tuple[str, ...]] = ()
    default_restart_policy = RestartPolicy.ON_FAILURE
    main_container = ""
    port_name = ""
    default_port: ClassVar[int | None] = 29500
    name_is_dns_label = True
    injects_into_all_containers = False
    settings_type: ClassVar[type[Settings]] = TrainJobSettings
    reserved: ClassVar[tuple[str, ...]] = ()
    """The policy's variables, which a TrainJob may not set."""

    def __init__(self, spec: JobSpec) -> None:
        super().__init__(spec)
        self._job_set = msgspec.convert(spec.settings["job_set"], JobSet)

    @classmethod
    def read_settings(
        cls, spec: Fields, groups: Mapping[str, Fields], counts: Mapping[str, int]
    ) -> Settings:
        own = msgspec.structs.asdict(super().read_settings(spec, groups, counts))
        return msgspec.convert(own | {"job_set": spec.raw("jobSet")}, cls.settings_type)

    def replica_name(self, replica: ReplicaId) -> str:
        return f"{self.spec.name}-{replica.type}-0-{replica.index}"

    @property
    def subdomain(self) -> str:
        return self.spec.name

    @cached_property
    def collective(self) -> frozenset[ReplicaId]:
        return self._all_of(self._job_set.trainers)

    def dialled_by(self, replica_type: str) -> frozenset[ReplicaId]:
        named = [ReplicaId(*self._job_set.coordinator)] if self._job_set.coordinator else []
        trains = replica_type in self._job_set.trainers
        return (super().dialled_by(replica_type) if trains else NOBODY).union(named)

    def starts_after(self, replica: ReplicaId) -> frozenset[ReplicaId]:
        awaited = self._all_of(self._job_set.after_start.get(replica.type, ()))
        return awaited | super().starts_after(replica) if awaited else super().starts_after(replica)

    def follows(self, replica: ReplicaId) -> frozenset[ReplicaId]:
        return self._all_of(self._job_set.after_success.get(replica.type, ()))

    @cached_property
    def leaders(self) -> frozenset[ReplicaId]:
        """The steps too, so that the job is Running while an initializer is."""
        steps = [group.type for group in self.spec.groups[len(self._job_set.trainers) :]]
        return self._all_of([self.first.type, *filter(self._is_awaited, steps)])

    def has_succeeded(self, succeeded: Set[ReplicaId], failed: Set[ReplicaId] = NOBODY) -> bool:
        done = (self._all_of([target]) <= succeeded for target in self._job_set.targets)
        return any(done) if self._job_set.any_target else all(done)

    def serves(self, replica: ReplicaId) -> bool:
        if replica in self.collective:
            return super().serves(replica)
        return not self._is_awaited(replica.type)

    def ports_needed(self, group: ReplicaGroup) -> int:
        return super().ports_needed(group) if group.type in self._job_set.trainers else 0

    def variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        own = self._trainers.policy_variables(replica, network) if self._trains(replica) else {}
        return own | {"JOB_COMPLETION_INDEX": str(replica.index)}

    def policy_variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        """What Trainer's plugin for the policy injects. `self.spec` has only the trainers."""
        return {}

    def host_defaults(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        if not self._trains(replica):
            defaults = Framework.host_defaults(self, replica, network)
        else:
            defaults = super(TrainJob, self._trainers).host_defaults(replica, network)
            if self._job_set.injects_everywhere:
                defaults |= self.variables(replica, network)
        return defaults | {"JOB_COMPLETION_INDEX": str(replica.index), "PYTHONUNBUFFERED": "1"}

    def files(self, replica: ReplicaId) -> list[task_pb2.TaskFile]:
        return super(TrainJob, self._trainers).files(replica) if self._trains(replica) else []

    def labels(self, replica: ReplicaId) -> dict[str, str]:
        labels = {
            JOB_SET_LABEL: self.spec.name,
            "jobset.sigs.k8s.io/replicatedjob-name": replica.type,
            "jobset.sigs.k8s.io/replicatedjob-replicas": "1",
            "jobset.sigs.k8s.io/job-index": "0",
            "batch.kubernetes.io/job-name": f"{self.spec.name}-{replica.type}-0",
            "batch.kubernetes.io/job-completion-index": str(replica.index),
        }
        if coordinator := self._job_set.coordinator:
            labels["jobset.sigs.k8s.io/coordinator"] = self.host_name(ReplicaId(*coordinator))
        return labels

    def _trains(self, replica: ReplicaId) -> bool:
        return replica.type in self._job_set.trainers

    def _is_awaited(self, replica_type: str) -> bool:
        waiting = (self._job_set.targets, *self._job_set.after_success.values())
        return any(replica_type in types for types in waiting)

    def _all_of(self, types: Sequence[str]) -> frozenset[ReplicaId]:
        key = tuple(types)
        if key not in self._sets:
            self._sets[key] = frozenset(self.spec.replicas_of(*types))
        return self._sets[key]

    @cached_property
    def _sets(self) -> dict[tuple[str, ...], frozenset[ReplicaId]]:
        return {}

    @cached_property
    def _trainers(self) -> Self:
        """The job without its steps, so that a policy counts only those that train."""
        groups = self.spec.groups[: len(self._job_set.trainers)]
        if len(groups) == len(self.spec.groups):
            return self
        return type(self)(replace(self.spec, groups=groups))


class TorchPolicySettings(PyTorchSettings, frozen=True, kw_only=True):
    job_set: JobSet


class TorchPolicy(TrainJob, PyTorch):  # type: ignore[misc]
    settings_type = TorchPolicySettings  # type: ignore[assignment]
    reserved = (
        *("PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK"),
        *("PET_MASTER_ADDR", "PET_MASTER_PORT"),
    )

    def policy_variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        processes = PyTorch.variables(self, replica, network)["PET_NPROC_PER_NODE"]
        resources = self.spec.group(replica.type).resources
        has_more = any(resources[name] for name in resources.keys() - {"vcores", "memory"})
        asked = self.settings.processes or "auto"
        if asked == "cpu" or (asked == "auto" and not has_more):
            processes = str(max(math.ceil(resources.get("vcores", 1)), 1))
        return {
            "PET_NNODES": str(len(self.spec.replicas)),
            "PET_NPROC_PER_NODE": processes,
            "PET_NODE_RANK": str(replica.index),
            "PET_MASTER_ADDR": network.host(self.first),
            "PET_MASTER_PORT": str(network.port(self.first)),
        }


class JaxPolicy(TrainJob, Jax):  # type: ignore[misc]
    reserved = ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID", "JAX_COORDINATOR_ADDRESS")

    def policy_variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        return jax_variables(self, replica, network)


class XGBoostPolicy(TrainJob):
    reserved = ("DMLC_TRACKER_URI", "DMLC_TRACKER_PORT", "DMLC_TASK_ID", "DMLC_NUM_WORKER")

    def policy_variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        workers = max(count_gpus(self.spec.group(replica.type).resources), 1)
        return {
            "DMLC_TRACKER_URI": network.host(self.first),
            "DMLC_TRACKER_PORT": str(network.port(self.first)),
            "DMLC_TASK_ID": str(replica.index),
            "DMLC_NUM_WORKER": str(len(self.spec.replicas) * workers),
        }


class MpiPolicySettings(MpiSettings, frozen=True, kw_only=True):
    job_set: JobSet


class MpiPolicy(TrainJob, Mpi):  # type: ignore[misc]
    settings_type = MpiPolicySettings  # type: ignore[assignment]
    default_port = None
    launcher = ReplicaId(LAUNCHER, 0)
    worker_type = NODE
    commander = LAUNCHER
    image_needs: ClassVar[Mapping[str, str]] = {LAUNCHER: Mpi.image_needs[Mpi.launcher.type]}

    def policy_variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        variables = Mpi.variables(self, replica, network)
        if replica == self.launcher:
            variables["OMPI_MCA_orte_keep_fqdn_hostnames"] = "true"
            variables["OMPI_MCA_orte_set_default_slots"] = str(self.settings.slots)
        return variables

    @cached_property
    def _launcher_works(self) -> bool:
        return self.settings.launcher_works

    @cached_property
    def _hosts(self) -> list[str]:
        """A launcher that is the only node is listed too, since Kubeflow's SDK names the file."""
        types = (LAUNCHER, NODE) if self._launcher_works else (NODE,)
        return list(map(self.replica_name, self.spec.replicas_of(*types)))


def count_gpus(amounts: Mapping[str, float]) -> int:
    """Of any maker, as Trainer counts them."""
    return max((int(n) for name, n in amounts.items() if name.endswith("gpu")), default=0)


POLICIES: dict[str, type[TrainJob]] = {
    "": TrainJob,
    "torch": TorchPolicy,
    "jax": JaxPolicy,
    "xgboost": XGBoostPolicy,
    "mpi": MpiPolicy,
}
