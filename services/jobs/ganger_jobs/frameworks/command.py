"""CommandJob: copies of any command, with the variables that PyTorch's launchers read."""

from ganger_jobs.frameworks.base import Framework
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
        return rank_variables(self, replica, network, total) | {
            "LOCAL_RANK": "0",
            "PET_NNODES": str(total),
            "PYTHONUNBUFFERED": "1",
        }

    def host_defaults(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        gpus = self.spec.group(replica.type).resources.get("gpu", 0)
        return torch_defaults(replica, network) | {"PET_NPROC_PER_NODE": str(max(int(gpus), 1))}
