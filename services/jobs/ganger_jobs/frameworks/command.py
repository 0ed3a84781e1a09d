"""CommandJob: copies of any command, with the variables that PyTorch's launchers and JAX read."""

from functools import cached_property

from ganger_jobs.frameworks.base import Framework
from ganger_jobs.frameworks.jax import jax_variables
from ganger_jobs.frameworks.network import Network
from ganger_jobs.frameworks.pytorch import rank_variables, torch_defaults
from ganger_jobs.model.spec import ReplicaId


class Command(Framework):
    kind = "CommandJob"
    api_versions = ("ganger/v1",)
    specs_field = "replicaSpecs"
    types = ("Worker",)
    default_port = 29500
    needs_image = False

    def variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        total = len(self.spec.replicas)
        variables = rank_variables(self, replica, network, total)
        variables |= {"PET_NNODES": str(total), "PYTHONUNBUFFERED": "1"}
        # With LOCAL_RANK set, Lightning starts no processes for a replica's other GPUs.
        if self._processes == 1 and not self._sets_local_rank:
            variables["LOCAL_RANK"] = "0"
        return variables

    def host_defaults(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        defaults = torch_defaults(replica, network) | jax_variables(self, replica, network)
        defaults["NODE_RANK"] = str(replica.index)
        defaults["PET_NPROC_PER_NODE"] = str(self._processes)
        return defaults

    @cached_property
    def _processes(self) -> int:
        return max(int(self.spec.groups[0].resources.get("gpu", 0)), 1)

    @cached_property
    def _sets_local_rank(self) -> bool:
        main = self.spec.groups[0].pod.containers[0]
        return any(variable.name == "LOCAL_RANK" for variable in main.env)
