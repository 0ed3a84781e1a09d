"""JAXJob: worker 0 is the coordinator."""

from ganger_jobs.frameworks.base import ADAPT_LAUNCHERS, Framework
from ganger_jobs.frameworks.network import Network
from ganger_jobs.model.spec import ReplicaId


class Jax(Framework):
    kind = "JAXJob"
    specs_field = "jaxReplicaSpecs"
    types = ("Worker",)
    main_container = "jax"
    port_name = "jaxjob-port"
    default_port = 6666

    def variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        return {
            "COORDINATOR_ADDRESS": network.host(self.first),
            "COORDINATOR_PORT": str(network.port(self.first)),
            "NUM_PROCESSES": str(len(self.spec.replicas)),
            "PROCESS_ID": str(replica.index),
            "PYTHONUNBUFFERED": "1",
        }

    def host_defaults(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        defaults = super().host_defaults(replica, network) | ADAPT_LAUNCHERS
        return defaults | jax_variables(self, replica, network)


def jax_variables(framework: Framework, replica: ReplicaId, network: Network) -> dict[str, str]:
    """The arguments of `jax.distributed.initialize`, under Kubeflow Trainer's names."""
    return {
        "JAX_COORDINATOR_ADDRESS": network.endpoint(framework.first),
        "JAX_NUM_PROCESSES": str(len(framework.spec.replicas)),
        "JAX_PROCESS_ID": str(framework.rank(replica)),
    }
