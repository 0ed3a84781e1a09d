"""PaddleJob: collective, or with masters as parameter servers."""

from ganger_jobs.frameworks.base import Framework
from ganger_jobs.frameworks.network import Network
from ganger_jobs.model.spec import ReplicaId, RestartPolicy


class Paddle(Framework):
    kind = "PaddleJob"
    specs_field = "paddleReplicaSpecs"
    types = ("Master", "Worker")
    default_restart_policy = RestartPolicy.ON_FAILURE
    main_container = "paddle"
    port_name = "master"
    default_port = 36543

    def variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        variables = {
            "PADDLE_JOB_ID": self.spec.name,
            "PADDLE_NNODES": str(len(self.spec.replicas)),
            "PADDLE_MASTER": network.endpoint(self.first),
            "PYTHONUNBUFFERED": "1",
        }
        if replica == self.first:
            if network.on_hosts:
                variables["POD_IP_DUMMY"] = network.host(replica)
            else:
                variables["PADDLE_MASTER"] = f"$(POD_IP_DUMMY):{network.port(replica)}"
        if self.first.type == "Master":
            variables["PADDLE_SERVER_NUM" if replica.type == "Master" else "PADDLE_TRAINER_NUM"] = (
                "1"
            )
        return variables

    def host_defaults(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        # The launcher serves PADDLE_MASTER only if it takes that address for its own.
        own = {"POD_IP": network.host(replica)} if network.on_hosts else {}
        return super().host_defaults(replica, network) | own
