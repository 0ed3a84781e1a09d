"""What an agent reports of its own host."""

import asyncio
import ipaddress
import os
import socket

import psutil
import structlog

from ganger.errors import GangerError, Reason
from ganger.system.addresses import is_loopback, split_address
from ganger.units import MIB, format_resources
from ganger.v1.agent_pb2 import NodeReport
from ganger_agent.host import systemd
from ganger_agent.host.cgroups import allowance, claim, own_cgroups
from ganger_agent.host.confinement import Confinement
from ganger_agent.host.gpus import cuda_names, offered_gpus, survey_gpus
from ganger_agent.host.health import check_health
from ganger_agent.host.memory import kept_for_system
from ganger_agent.keeper.system import linux
from ganger_agent.keeper.wire import Message
from ganger_agent.runtime import Listener, NodesChanged
from ganger_agent.settings import AgentSettings

log = structlog.get_logger()


class Host:
    """The agent's own machine as a node: its resources, cgroups and health."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self.boot_id = linux.boot_id() or str(round(psutil.boot_time()))
        self._holder = systemd.tasks_holder()
        home = f"/proc/{self._holder or 'self'}"
        confining = [own_cgroups(process) for process in {"/proc/self", home}]
        self.memory_cgroups = [each["memory"] for each in confining if "memory" in each]
        """The agent's, and that of the tasks' unit if they have one."""
        declared = settings.resources.get("gpu")
        numbers = settings.directory / "gpus.json"
        survey = survey_gpus(numbers, self.boot_id, ask_driver=declared != 0)
        gpus = offered_gpus(
            survey,
            os.environ.get("CUDA_VISIBLE_DEVICES"),
            None if declared is None else int(declared),
        )
        self.devices = cuda_names(survey.gpus, gpus)
        """What CUDA_VISIBLE_DEVICES calls each."""
        limiting = self._claim_cgroups(home)
        devices = own_cgroups(home, ["devices"]).get("devices")
        self.confinement = Confinement(survey, self.devices, devices, required=settings.use_cgroups)
        self.cgroups = limiting | self.confinement.cgroups
        """Where keepers make tasks' cgroups."""
        cores, memory = map(min, zip(*map(allowance, confining), strict=True))
        physical = psutil.virtual_memory().total
        detected = {
            "vcores": min(cores, _usable_cores()),
            "memory": min(memory, physical - kept_for_system(physical)) // MIB,
        }
        self.report = NodeReport(
            name=settings.name,
            address=settings.address or address_towards(settings.config.nodes),
            resources={**detected, **settings.resources, "gpu": len(gpus)},
            gpus=gpus,
            partition=settings.partition,
            rack=settings.rack,
            labels=settings.labels,
            first_port=settings.ports[0],
            last_port=settings.ports[1],
        )

    @classmethod
    async def discover(cls, settings: AgentSettings) -> "Host":
        """Look the host over. A sick one is known as such before it is given any work."""
        host = cls(settings)
        size = format_resources(host.report.resources)
        log.info("found the node", address=host.report.address, resources=size)
        if settings.health_check:
            await host._check()
        return host

    def place_keepers(self, server: int) -> None:
        """Put their fork server in the tasks' unit, if there is one."""
        if self._holder is not None:
            systemd.join_unit(server, self._holder)

    def _claim_cgroups(self, home: str) -> Message:
        # The tasks' unit is laid out before any keeper is in it, whatever the flags say this time.
        wanted = self._settings.use_cgroups
        parents = claim(own_cgroups(home), self._holder) if wanted or self._holder else {}
        if wanted and "memory" not in parents:
            log.warning("no cgroup to write to: memory limits get a watchdog, CPU limits nothing")
        return parents if wanted else {}

    async def watch(self, listener: Listener) -> None:
        while self._settings.health_check:
            await asyncio.sleep(self._settings.health_check_interval_seconds)
            if await self._check():
                listener(NodesChanged([self.report]))

    async def _check(self) -> bool:
        """Run the health check; return whether its verdict has changed."""
        fault = await check_health(self._settings.health_check)
        if fault == self.report.fault:
            return False
        log.warning(fault or "the health check passes again")
        report = NodeReport()
        report.CopyFrom(self.report)
        report.fault = fault
        self.report = report
        return True


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return psutil.cpu_count() or 1


def address_towards(service: str) -> str:
    """This host's address on the route to a service. Finding it sends no packet there."""
    host, port = split_address(service)
    try:
        routes = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        family, kind, _, _, target = min(routes, key=lambda route: route[0] != socket.AF_INET)
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            own = str(probe.getsockname()[0])
    except (OSError, UnicodeError) as error:
        message = f"no route to {service} ({error}): give this host's --advertise-address"
        raise GangerError(Reason.UNREACHABLE, message) from None
    if ipaddress.ip_address(own).is_loopback and not is_loopback(host):
        raise GangerError(
            Reason.INVALID_ARGUMENT,
            f"{host} leads to loopback here, where other hosts' tasks could not reach this one's: "
            "give this host's --advertise-address",
        )
    return own
