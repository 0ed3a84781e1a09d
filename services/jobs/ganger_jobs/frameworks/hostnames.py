"""Replicas' Kubernetes host names on plain hosts: agents add them to /etc/hosts where they can.

Commands and variables are rewritten too, for granted ports and for hosts that cannot mount. There a
replica's name is also a fine name for a folder or a run, so it counts as a host only with a
domain, a port or a URL's scheme, or as the value of something like `MASTER_ADDR` or `--ps_hosts`.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from ganger.system.addresses import join_address
from ganger.v1 import task_pb2
from ganger_jobs.frameworks.network import Network
from ganger_jobs.model.spec import Container, JobSpec, Pod, ReplicaId

_ABOUT_HOSTS = re.compile(
    r"addr|endpoint|(host|master|coordinator|server|tracker|(^|[_.-])(ip|ur[il]))s?$", re.I
)
_ABOUT_ADDRESSES = re.compile(r"addr|endpoint|(^|[_.-])(ip|ur[il])s?$", re.I)
_SETTING_BEFORE = re.compile(r"""(?:([\w.-]+)=|(-[\w.-]+)\s+)["']?$""")
_LOOK_BACK = 48
MOST_LISTED = 256
"""In a larger job a task is told of only some replicas, since all lists together grow as N²."""


class HostNames:
    """Makes one job's host names lead to its replicas."""

    def __init__(
        self,
        spec: JobSpec,
        name_of: Callable[[ReplicaId], str],
        *,
        for_mpirun: bool,
        of_kubeflow: bool,
    ) -> None:
        """`for_mpirun` says that a host is a replica to run in, and `NAME:N` a count of slots.

        `of_kubeflow` says that the job was written for a cluster in which the names resolve.
        """
        self._for_mpirun, self._of_kubeflow = for_mpirun, of_kubeflow
        self._about_hosts = _ABOUT_ADDRESSES if for_mpirun else _ABOUT_HOSTS
        self._spec = spec
        self._name_of = name_of
        self._prefix = f"{spec.name}-"

    @cached_property
    def domains(self) -> list[str]:
        """What may follow a name. mpi-operator and Trainer v2 put a Service's name first."""
        job, space = self._spec.name, self._spec.namespace
        services = ["", f".{job}", *([f".{job}-worker"] if self._for_mpirun else [])]
        zones = ["", f".{space}", f".{space}.svc", f".{space}.svc.cluster.local"]
        return [*dict.fromkeys(service + zone for service in services for zone in zones)][1:]

    def add_to(self, task: task_pb2.Task, replica: ReplicaId, network: Network) -> None:
        """Have the names resolve in a task, if the job may have a use for them."""
        if network.own_machines or not (self._are_used or self._may_be_used):
            return
        listed: Iterable[ReplicaId] = self._spec.replicas
        if len(self._spec.replicas) > MOST_LISTED:
            listed = (replica, self._spec.replicas[0], *self._named[:MOST_LISTED])
        names = task.host_names
        for each in listed:
            if each in network.placements:
                names.addresses[self._name_of(each)] = network.host(each)
        names.domains.extend(self.domains)
        names.speculative = not self._are_used

    def named_in(self, pod: Pod) -> frozenset[ReplicaId]:
        """The replicas whose names the pod's commands and variables spell out."""
        texts: list[str] = []
        for container in pod.init_containers + pod.containers:
            texts += [*container.command, *(variable.value for variable in container.env)]
        text = "\n".join(texts)
        if self._prefix not in text:
            return frozenset()
        names = (found["name"] for found in self._pattern.finditer(text))
        return frozenset(filter(None, map(self._by_name.get, names)))

    def replica_at(self, host: str) -> ReplicaId | None:
        found = self._pattern.fullmatch(host)
        return self._by_name.get(found["name"]) if found else None

    def resolve_command(self, command: Sequence[str], network: Network) -> list[str]:
        flags = ["", *(word if word.startswith("-") else "" for word in command)]
        return [
            self.resolve(flag if "=" not in flag else "", word, network)
            for flag, word in zip(flags, command, strict=False)
        ]

    def resolve(self, setting: str, text: str, network: Network) -> str:
        """`setting` is the variable or flag whose value the text is."""
        if self._prefix not in text:
            return text
        list_goes_on_at = 0 if self._about_hosts.search(setting) else -1

        def address(found: re.Match[str]) -> str:
            nonlocal list_goes_on_at
            replica = self._by_name.get(found["name"])
            if replica is None or replica not in network.placements:
                return found[0]
            if not (found.start() == list_goes_on_at or self._is_plainly_a_host(found)):
                return found[0]
            list_goes_on_at = found.end() + 1 if text.startswith(",", found.end()) else -1
            if not found["port"]:
                return network.host(replica)
            if int(found["port"]) == self._spec.group(replica.type).manifest_port:
                return network.endpoint(replica)
            return join_address(network.host(replica), found["port"])

        return self._pattern.sub(address, text)

    def _is_plainly_a_host(self, found: re.Match[str]) -> bool:
        before = found.string[max(found.start() - _LOOK_BACK, 0) : found.start()]
        qualified = found["domain"] or found["port"] or found.string.startswith(":$", found.end())
        if qualified and not self._for_mpirun:
            return True
        if before.endswith(("tcp://", "grpc://", "http://", "https://")):
            return True
        setting = _SETTING_BEFORE.search(before)
        return bool(setting and self._about_hosts.search(setting[1] or setting[2]))

    @cached_property
    def _containers(self) -> list[Container]:
        pods = (group.pod for group in self._spec.groups)
        return [each for pod in pods for each in pod.init_containers + pod.containers]

    @cached_property
    def _are_used(self) -> bool:
        """Whether the job counts on its names, or can be seen to get hold of one."""
        several = len(self._spec.replicas) > 1
        if several and (self._of_kubeflow or self._for_mpirun):
            return True
        signs = ["GANGER_REPLICA", "metadata.name", self._name_of(self._spec.replicas[0])]
        signs += ["HOSTNAME"] if self._of_kubeflow else []
        signs += ["GANGER_JOB", self._prefix] if several else []
        texts = [file.content for group in self._spec.groups for file in group.pod.files]
        for each in self._containers:
            words = [*each.command, *(variable.value for variable in each.env)]
            texts += ["\n".join(words).encode(), *(script.content for script in each.scripts)]
        return any(sign.encode() in text for sign in signs for text in texts)

    @cached_property
    def _may_be_used(self) -> bool:
        """Whether it runs the user's own code, which may take names from anywhere."""
        return len(self._spec.replicas) > 1 and any(
            each.scripts or "-m" in each.command for each in self._containers
        )

    @cached_property
    def _named(self) -> list[ReplicaId]:
        return sorted({each for group in self._spec.groups for each in self.named_in(group.pod)})

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        job = re.escape(self._spec.name)
        domain = "|".join(map(re.escape, [*sorted(self.domains, key=len, reverse=True), ""]))
        return re.compile(
            rf"(?:(?<=://)|(?<![\w./-]))(?P<name>{job}-[a-z0-9-]{{1,62}})(?P<domain>{domain})"
            r"(?::(?P<port>\d{1,5}))?(?![\w-]|\.\w)",
            re.ASCII,
        )

    @cached_property
    def _by_name(self) -> dict[str, ReplicaId]:
        return {self._name_of(replica): replica for replica in self._spec.replicas}
