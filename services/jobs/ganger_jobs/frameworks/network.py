"""Where a job's replicas can be reached: on plain hosts, or by their names in Kubernetes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ganger.system.addresses import is_loopback, join_address
from ganger_jobs.model.spec import JobSpec, ReplicaId

TASK_DIR = "{GANGER_TASK_DIR}"
"""The agent replaces this with the path of the task's own directory."""
AGENT_PYTHON = "{GANGER_PYTHON}"


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a replica was granted room."""

    node: str
    address: str
    ports: tuple[int, ...] = ()


class Network:
    """The replicas' addresses at one moment.

    A replica without a placement has its Kubernetes name and the manifest's port, so with no
    placements at all this is the job as Kubeflow would run it.
    """

    def __init__(
        self,
        spec: JobSpec,
        name_of: Callable[[ReplicaId], str],
        placements: Mapping[ReplicaId, Placement],
        *,
        own_machines: bool = False,
    ) -> None:
        self.own_machines = own_machines
        self.placements = placements
        self.on_hosts = bool(placements)
        self._spec = spec
        self._name_of = name_of
        self._shared: dict[str, str] = {}

    def host(self, replica: ReplicaId) -> str:
        placement = self.placements.get(replica)
        return placement.address if placement else self._name_of(replica)

    def port(self, replica: ReplicaId) -> int:
        placement = self.placements.get(replica)
        if placement and placement.ports:
            return placement.ports[0]
        return self._spec.group(replica.type).manifest_port or 0

    def endpoint(self, replica: ReplicaId, *, qualified: bool = False) -> str:
        """`HOST:PORT`. A qualified Kubernetes name has the namespace in it."""
        host = self.host(replica)
        if qualified and replica not in self.placements:
            host = f"{host}.{self._spec.namespace}.svc"
        return join_address(host, self.port(replica))

    @cached_property
    def loopback(self) -> bool:
        """Whether the whole job is on one machine that is known by a loopback address."""
        addresses = {placement.address for placement in self.placements.values()}
        return self.on_hosts and all(map(is_loopback, addresses))

    def shared(self, key: str, make: Callable[[], str]) -> str:
        """Text that is the same for every replica, made once."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]
