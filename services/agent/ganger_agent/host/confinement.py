"""Keeps each task from opening the GPUs that it was not granted."""

import os
import secrets
import subprocess
from collections.abc import Mapping, Sequence

import structlog

from ganger.v1.agent_pb2 import Assignment
from ganger_agent.host.cgroups import Cgroup, parent_of_tasks
from ganger_agent.host.gpus import Device, Survey
from ganger_agent.keeper.limits import Limits, cgroup_prefix
from ganger_agent.keeper.spawn import StartError
from ganger_agent.keeper.wire import Message

log = structlog.get_logger()


class Confinement:
    def __init__(
        self, survey: Survey, names: Mapping[int, str], cgroup: Cgroup | None, *, required: bool
    ) -> None:
        """`names` are CUDA's outside any task. `cgroup` controls devices, for root alone."""
        self._survey, self._names, self._required = survey, names, required
        self.cgroups: Message = {}
        """What keepers need to know of it; empty if tasks are not confined."""
        self._obstacle = ""
        if os.geteuid() != 0 or not (survey.files or survey.gpus):
            return
        if any(gpu.index not in survey.devices for gpu in survey.gpus):
            self._obstacle = "NVML does not name each GPU's device file"
        elif cgroup is None:
            self._obstacle = "no cgroup controls devices"
        else:
            parent = str(parent_of_tasks(cgroup))
            cgroups = {"devices": parent, "devices_version": cgroup.version}
            self._obstacle = _try_out(cgroups, survey)
            self.cgroups = {} if self._obstacle else cgroups
        if self._obstacle:
            what = "only admins' tasks will run" if required else "any task can open any GPU"
            log.error(f"cannot keep tasks to their GPUs, so {what}", cause=self._obstacle)

    def apply(self, plan: Message, assignment: Assignment) -> None:
        """Add to a keeper's plan. Raises StartError if the task may not run unconfined."""
        task, granted = assignment.task, assignment.grant.gpus
        if self._obstacle and self._required and not _needs_no_confining(assignment):
            message = f"the node cannot keep tasks to their GPUs: {self._obstacle}"
            raise StartError(message, "NODE_FAULT")
        if not self.cgroups:
            return
        devices = self._survey.devices
        denied = self._survey.files.keys() - {devices[i] for i in granted if i in devices}
        if not denied:
            return
        plan["cgroups"] = plan["cgroups"] | {"denied": sorted(denied)}
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(self._names_inside(granted))}
        # NCCL fails on a peer of its own host whose GPU it cannot open, but not on another host's.
        own_host = {"NCCL_HOSTID": f"{assignment.grant.id}-{task.id}"} if granted else {}
        for program in (*plan["init_containers"], *plan["containers"], plan["bare"]):
            if "CUDA_VISIBLE_DEVICES" in program["env"]:
                program["env"] = own_host | program["env"] | visible

    def _names_inside(self, granted: Sequence[int]) -> list[str]:
        """CUDA numbers the devices that it can open from 0. A made-up one is past them all."""
        real = [gpu.index for gpu in self._survey.gpus if gpu.index in granted]
        return [str(real.index(i)) if i in real else self._names[i] for i in granted]


def _needs_no_confining(assignment: Assignment) -> bool:
    """An admin may be root, whom nothing confines, and podman confines its containers."""
    return assignment.task.admin or assignment.task.use_images


def _try_out(cgroups: Message, survey: Survey) -> str:
    """Why tasks cannot be confined, if they cannot. A wider rule above can undo a denial."""
    denied: list[Device] = sorted(survey.files)
    limits = Limits({}, cgroups | {"denied": denied}, cgroup_prefix("trial") + secrets.token_hex(8))
    try:
        limits.create()
        script = 'echo 0 > "$0" && ! (exec < "$1")'
        command = ["/bin/sh", "-c", script, *limits.procs_files, survey.files[denied[0]]]
        if subprocess.run(command, stderr=subprocess.DEVNULL, check=False).returncode:
            return f"a cgroup in {cgroups['devices']} does not deny them"
    except OSError as error:
        return f"{error.filename or cgroups['devices']}: {error.strerror}"
    finally:
        limits.remove()
    return ""
