"""Finds a process's cgroups: what they allow it, and whether more may be made beneath them."""

import contextlib
import math
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ganger_agent.keeper.system.linux import read
from ganger_agent.keeper.wire import Message

CONTROLLERS = ("memory", "cpu")
LEAF = "ganger-agent"
"""In version 2 a cgroup has processes or limited children, not both. So its process moves here."""


@dataclass(frozen=True)
class Cgroup:
    version: int
    mount: Path
    path: Path
    root: Path
    """The part of the hierarchy that is mounted."""

    def name(self, path: Path) -> Path:
        """What the kernel calls a cgroup."""
        return self.root / path.relative_to(self.mount)

    def lineage(self) -> list[Path]:
        return [path for path in (self.path, *self.path.parents) if path.is_relative_to(self.mount)]


def places_of(process: str) -> dict[str, Path]:
    """The name of a process's cgroup for each controller of version 1, and "" for version 2."""
    places: dict[str, Path] = {}
    for line in read(f"{process}/cgroup").splitlines():
        _, names, path = line.split(":", 2)
        places |= dict.fromkeys(names.split(","), Path(path))
    return places


def own_cgroups(
    process: str = "/proc/self", controllers: Collection[str] = CONTROLLERS
) -> dict[str, Cgroup]:
    """For each of the controllers that this host has."""
    places = places_of(process)
    found = {}
    for line in read(f"{process}/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        root, point = map(Path, mount.split()[3:5])
        kind, options = filesystem.split()[0], filesystem.split()[-1].split(",")
        for name in controllers:
            version = 1 if name and name in places else 2
            place = places.get(name if version == 1 else "")
            serves = kind == "cgroup" and name in options if version == 1 else kind == "cgroup2"
            if serves and place is not None and place.is_relative_to(root):
                found[name] = Cgroup(version, point, point / place.relative_to(root), root)
    return found


def allowance(cgroups: dict[str, Cgroup]) -> tuple[float, float]:
    """The cores and the bytes of memory that the agent's cgroups leave it."""
    cores = memory = math.inf
    for path in cgroups["memory"].lineage() if "memory" in cgroups else ():
        limit = (read(f"{path}/memory.max") or read(f"{path}/memory.limit_in_bytes")).strip()
        if limit.isdigit():
            memory = min(memory, int(limit))
    for path in cgroups["cpu"].lineage() if "cpu" in cgroups else ():
        old = read(f"{path}/cpu.cfs_quota_us") + read(f"{path}/cpu.cfs_period_us")
        match (read(f"{path}/cpu.max") or old).split():
            case [quota, period] if quota.isdigit():
                cores = min(cores, int(quota) / int(period))
    return cores, memory


def claim(cgroups: dict[str, Cgroup], pid: int | None = None) -> Message:
    """The "version", and for each controller that can be used the parent of tasks' cgroups.

    `pid` is the process whose cgroups they are, if not this one.
    """
    parents: Message = {}
    for name, cgroup in cgroups.items():
        if parents.setdefault("version", cgroup.version) != cgroup.version:
            continue
        if cgroup.version == 2:
            with contextlib.suppress(OSError):
                parents[name] = str(_delegate(cgroup, name, pid or os.getpid()))
        elif os.access(cgroup.path, os.W_OK):
            parents[name] = str(cgroup.path)
    return parents


def parent_of_tasks(cgroup: Cgroup) -> Path:
    return cgroup.path.parent if cgroup.version == 2 and cgroup.path.name == LEAF else cgroup.path


def _delegate(cgroup: Cgroup, controller: str, pid: int) -> Path:
    parent = parent_of_tasks(cgroup)
    control = parent / "cgroup.subtree_control"
    if controller not in control.read_text().split():
        if controller not in (parent / "cgroup.controllers").read_text().split():
            raise FileNotFoundError(controller)
        inside = (parent / "cgroup.procs").read_text().split()
        if inside == [str(pid)]:
            (parent / LEAF).mkdir(exist_ok=True)
            (parent / LEAF / "cgroup.procs").write_text(inside[0])
        elif inside:
            raise PermissionError(f"{parent} is shared with other processes")
        control.write_text(f"+{controller}")
    if not os.access(parent, os.W_OK):
        raise PermissionError(parent)
    return parent
