"""XGBoostJob, which LightGBM uses too: the master runs the tracker."""

from collections.abc import Mapping

from ganger_jobs.documents.fields import Fields
from ganger_jobs.frameworks.base import Framework, Settings, require_one
from ganger_jobs.frameworks.network import Network
from ganger_jobs.model.spec import ReplicaGroup, ReplicaId


class XGBoost(Framework):
    """The rules of an XGBoostJob, whose workers dial the master's tracker."""

    kind = "XGBoostJob"
    specs_field = "xgbReplicaSpecs"
    types = ("Master", "Worker")
    main_container = "xgboost"
    port_name = "xgboostjob-port"
    default_port = 9999
    max_replicas = 2_000  # WORKER_ADDRS lists them all, and must fit in one variable.

    @classmethod
    def read_settings(
        cls, spec: Fields, groups: Mapping[str, Fields], counts: Mapping[str, int]
    ) -> Settings:
        require_one("Master", spec, groups, counts)
        return Settings()

    def ports_needed(self, group: ReplicaGroup) -> int:
        return 1

    def variables(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        variables = {
            "MASTER_ADDR": network.host(self.first),
            "MASTER_PORT": str(network.port(self.first)),
            "WORLD_SIZE": str(len(self.spec.replicas)),
            "RANK": str(self.rank(replica)),
            "PYTHONUNBUFFERED": "1",
        }
        if workers := self.spec.replicas_of("Worker"):
            hosts = network.shared("hosts", lambda: ",".join(map(network.host, workers)))
            port = network.port(replica if replica.type == "Worker" else workers[0])
            variables |= {"WORKER_ADDRS": hosts, "WORKER_PORT": str(port)}
        return variables

    def host_defaults(self, replica: ReplicaId, network: Network) -> dict[str, str]:
        defaults = super().host_defaults(replica, network)
        if workers := self.spec.replicas_of("Worker"):
            # Workers may share a host, so no one WORKER_PORT can be right for all of them.
            defaults["WORKER_PORTS"] = network.shared(
                "ports", lambda: ",".join(str(network.port(worker)) for worker in workers)
            )
        return defaults

    def dialled_by(self, replica_type: str) -> frozenset[ReplicaId]:
        return self.collective
