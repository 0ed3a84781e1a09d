"""MPIJob: the launcher starts its daemons in the workers through Ganger, so none needs sshd."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar

from ganger.v1 import task_pb2
from ganger_jobs.documents.fields import Fields
from ganger_jobs.frameworks.base import NOBODY, Framework, Settings, require_one
from ganger_jobs.frameworks.network import AGENT_PYTHON, TASK_DIR, Network
from ganger_jobs.model.spec import ReplicaGroup, ReplicaId

_SHELL = f"{TASK_DIR}/kubexec.sh"
_HOSTFILE = f"{TASK_DIR}/hostfile"
_HYDRA_HOSTFILE = f"{TASK_DIR}/hostfile.hydra"
_SLEEP = ("/bin/sleep", "2147483647")

# sshd, sleep or `tail -f /dev/null`, alone or in a chain, directly or under `sh -c`.
_SHELL_PREFIX = re.compile(r"(\S*/)?(ba|da)?sh +-[a-z]*c +(-- +)?")
_WAITING = re.compile(
    r"(exec +|sudo +)?(\S*/)?"
    r"(sshd( .*)?|sleep +\S+|tail +-f +/dev/null|service +sshd? +(re)?start|ssh +start|wait"
    r"|ssh-keygen +-A|mkdir +-p +(/var)?/run/sshd|while +(true|:)|do +sleep +\S+|done|)"
)

# With -P, no module in the job's directory is taken for one of Python's own.
_SHELL_SCRIPT = f'#!/bin/sh\nexec "{AGENT_PYTHON}" -P -m ganger.rsh "$@"\n'


class MpiSettings(Settings, frozen=True):
    slots: int
    main_container: str
    """The workers'."""
    hydra: bool
    """Whether the hostfile is in the format of Intel MPI and MPICH."""
    launcher_works: bool

    def main_container_of(self, replica_type: str) -> str:
        return self.main_container if replica_type == "Worker" else ""


class Mpi(Framework):
    kind = "MPIJob"
    api_versions = ("kubeflow.org/v1", "kubeflow.org/v2beta1")
    specs_field = "mpiReplicaSpecs"
    types = ("Launcher", "Worker")
    default_counts: ClassVar[Mapping[str, int]] = {"Worker": 0}
    name_is_dns_label = False
    injects_into_all_containers = False
    moved_paths: ClassVar[Mapping[str, str]] = {"/etc/mpi": TASK_DIR}
    launcher: ClassVar[ReplicaId] = ReplicaId("Launcher", 0)
    worker_type: ClassVar[str] = "Worker"
    """A TrainJob has other names for both."""
    commander = launcher.type
    image_needs: ClassVar[Mapping[str, str]] = {
        "Launcher": "a python3 with ganger installed, through which mpirun reaches the workers"
    }
    settings_type = MpiSettings
    settings: MpiSettings

    @classmethod
    def read_settings(
        cls, spec: Fields, groups: Mapping[str, Fields], counts: Mapping[str, int]
    ) -> MpiSettings:
        require_one(cls.launcher.type, spec, groups, counts)
        spec.choice("launcherCreationPolicy", ["AtStartup", "WaitForWorkersReady"])
        implementation = spec.choice("mpiImplementation", ["OpenMPI", "Intel", "MPICH"])
        return MpiSettings(
            slots=spec.integer("slotsPerWorker") or 1,
            main_container=spec.word("mainContainer"),
            hydra=implementation in ("Intel", "MPICH"),
            launcher_works=spec.flag("runLauncherAsWorker"),
        )

    @classmethod
    def command_instead(cls, replica_type: str, command: Sequence[str]) -> tuple[str, ...]:
        """A worker that only waits for MPI's daemon sleeps, to lend it variables and directory."""
        script = " ".join(command)
        if shell := _SHELL_PREFIX.match(script):
            script = script[shell.end() :]
        waits = all(_WAITING.fullmatch(step.strip()) for step in re.split(r"[;&|\n]", script))
        return _SLEEP if replica_type == cls.worker_type and waits else ()

    def replica_name(self, replica: ReplicaId) -> str:
        if replica == self.launcher:
            return f"{self.spec.name}-launcher"
        return super().replica_name(replica)

    def starts_after(self, replica: ReplicaId) -> frozenset[ReplicaId]:
        return self._workers if replica == self.launcher else NOBODY

    def serves(self, replica: ReplicaId) -> bool:
        return replica != self.launcher

    def needs_credentials(self, replica: ReplicaId) -> bool:
        return replica == self.launcher and bool(self._hosts)

    def ports_needed(self, group: ReplicaGroup) -> int:
        return 0

    def is_coordinator(self, group: ReplicaGroup) -> bool:
        return group.type == self.commander and bool(self._workers) and not self._launcher_works

    def variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        if replica != self.launcher or not self._hosts:
            return {}
        folder = TASK_DIR if network.on_hosts else "/etc/mpi"
        return {
            "OMPI_MCA_plm_rsh_agent": f"{folder}/kubexec.sh",
            "OMPI_MCA_orte_default_hostfile": f"{folder}/hostfile",
        }

    def host_defaults(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        defaults = super().host_defaults(replica, network)
        if replica != self.launcher:
            return defaults if network.own_machines else defaults | _WORKER_DEFAULTS
        defaults |= _LAUNCHER_DEFAULTS
        if self._hosts:
            defaults |= _REMOTE_DEFAULTS | {"I_MPI_PERHOST": str(self.settings.slots)}
        if network.loopback and not self._launcher_excludes_interfaces():
            defaults |= _LOOPBACK_DEFAULTS
        return defaults

    def files(self, replica: ReplicaId) -> list[task_pb2.TaskFile]:
        if replica != self.launcher:
            return []
        slots = self.settings.slots
        hydra = "".join(f"{host}:{slots}\n" for host in self._hosts)
        open_mpi = "".join(f"{host} slots={slots}\n" for host in self._hosts)
        contents = {
            "hostfile": hydra if self.settings.hydra else open_mpi,
            "hostfile.hydra": hydra,
            "discover_hosts.sh": f'#!/bin/sh\nexec cat "{_HYDRA_HOSTFILE}"\n',
            "kubexec.sh": _SHELL_SCRIPT,
        }
        return [
            task_pb2.TaskFile(name=name, content=text.encode(), executable=name.endswith(".sh"))
            for name, text in contents.items()
        ]

    def labels(self, replica: ReplicaId) -> dict[str, str]:
        labels = super().labels(replica)
        if replica == self.launcher:
            del labels["training.kubeflow.org/replica-index"]
        return labels

    def dialled_by(self, replica_type: str) -> frozenset[ReplicaId]:
        return self._workers if replica_type == self.launcher.type else NOBODY

    def _launcher_excludes_interfaces(self) -> bool:
        main = self.spec.group(self.launcher.type).pod.containers[0]
        words = [*main.command, *main.site_env, *(variable.name for variable in main.env)]
        return any("if_exclude" in word for word in words)

    @cached_property
    def _workers(self) -> frozenset[ReplicaId]:
        return frozenset(self.spec.replicas_of(self.worker_type))

    @cached_property
    def _launcher_works(self) -> bool:
        resources = self.spec.group(self.launcher.type).resources
        has_gpus = any("gpu" in name and amount for name, amount in resources.items())
        return has_gpus or self.settings.launcher_works

    @cached_property
    def _hosts(self) -> list[str]:
        """With no workers there are none, and mpirun starts its ranks in the launcher."""
        first = [self.launcher] if self._launcher_works and self._workers else []
        return list(map(self.replica_name, [*first, *self.spec.replicas_of(self.worker_type)]))


_LAUNCHER_DEFAULTS = {
    # Cores are not granted one by one, so jobs that bound ranks would all pick the first ones.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "I_MPI_PIN": "off",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
_REMOTE_DEFAULTS = {
    # Open MPI 4. Only the launcher has the remote shell, and the hosts' names do not resolve.
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
    "OMPI_MCA_orte_keep_fqdn_hostnames": "1",
    "OMPI_MCA_if_base_do_not_resolve": "1",
    "OMPI_MCA_regx": "naive",
    # A daemon that detached itself would be ended with the remote shell that started it.
    "OMPI_MCA_orte_leave_session_attached": "1",
    # Open MPI 5.
    "PRTE_MCA_prte_leave_session_attached": "1",
    "PRTE_MCA_plm_ssh_agent": _SHELL,
    "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
    "PRTE_MCA_prte_default_hostfile": _HOSTFILE,
    "PRTE_MCA_prte_keep_fqdn_hostnames": "1",
    # Intel MPI and MPICH.
    "I_MPI_HYDRA_BOOTSTRAP": "rsh",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC": _SHELL,
    "I_MPI_HYDRA_BRANCH_COUNT": "0",
    "I_MPI_HYDRA_HOST_FILE": _HYDRA_HOSTFILE,
    "HYDRA_LAUNCHER": "rsh",
    "HYDRA_LAUNCHER_EXEC": _SHELL,
    "HYDRA_HOST_FILE": _HYDRA_HOSTFILE,
}
# Open MPI names its session directory and shared memory after the machine, so two workers on one
# machine would hang. The launcher must not have these, for mpirun would pass its own on to all.
_WORKER_DEFAULTS = dict.fromkeys(
    [
        "OMPI_MCA_orte_tmpdir_base",
        "OMPI_MCA_btl_vader_backing_directory",
        "OMPI_MCA_btl_sm_backing_directory",
        "OMPI_MCA_osc_sm_backing_directory",
        "OMPI_MCA_osc_rdma_backing_directory",
        "PRTE_MCA_prte_tmpdir_base",
    ],
    TASK_DIR,
)
# Open MPI leaves loopback out unless it is told, and refuses these beside an `if_exclude`.
_LOOPBACK_DEFAULTS = {
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "PRTE_MCA_prte_if_include": "lo",
}
