"""What one container is held to: its memory, CPUs and GPUs.

Cgroups hold it where there can be any. Otherwise a watchdog holds it to its memory.
"""

# ruff: noqa: PTH102, PTH106, PTH123
import contextlib
import os
from collections.abc import Collection, Iterator
from functools import cache

from ganger_agent.keeper.system import devices, linux
from ganger_agent.keeper.wire import Message

CPU_PERIOD_MICROSECONDS = 100_000
_LEAST_QUOTA_MICROSECONDS = 1000


def cgroup_prefix(keeper: str) -> str:
    return f"ganger-{keeper}-"


class Limits:
    """Holds one container to its limits, with cgroups or else a watchdog."""

    def __init__(self, amounts: Message, cgroups: Message, name: str) -> None:
        """`cgroups` has a "version", and the parent for each of "memory" and "cpu" that has one.

        If any devices are "denied", it has a parent for "devices", and a "devices_version".
        """
        self._version: int = cgroups.get("version", 0)
        self._memory = int(amounts.get("memory", 0) * 2**20)
        self._vcores: float = amounts.get("vcores", 0)
        self._paths: dict[str, str] = {}
        for controller, amount in (("memory", self._memory), ("cpu", self._vcores)):
            if amount > 0 and controller in cgroups:
                self._paths[controller] = f"{cgroups[controller]}/{name}"
        self._versions = dict.fromkeys(self._paths.values(), int(self._version))
        self._denied: list[devices.Device] = cgroups.get("denied", [])
        if self._denied:
            path = self._paths["devices"] = f"{cgroups['devices']}/{name}"
            self._versions[path] = cgroups["devices_version"]
        self._caught = False
        self._kills_told = 0
        self.watched = self._memory > 0 and ("memory" not in self._paths or self._version == 1)

    @property
    def procs_files(self) -> list[str]:
        """The files to which a new process writes to join."""
        # Version 1 moves a lone thread without the kernel-wide pause that a process needs.
        return [
            f"{path}/{'tasks' if version == 1 else 'cgroup.procs'}"
            for path, version in self._versions.items()
        ]

    def create(self) -> None:
        for directory in self._versions:
            os.mkdir(directory)
        if path := self._paths.get("devices"):
            devices.deny(path, self._versions[path], self._denied)
        if path := self._paths.get("memory"):
            if self._version == 1:
                _write(f"{path}/memory.limit_in_bytes", self._memory)
                _offer(f"{path}/memory.memsw.limit_in_bytes", self._memory)
            else:
                _write(f"{path}/memory.max", self._memory)
                _offer(f"{path}/memory.swap.max", 0)
                _offer(f"{path}/memory.oom.group", 1)
        if path := self._paths.get("cpu"):
            quota = max(int(self._vcores * CPU_PERIOD_MICROSECONDS), _LEAST_QUOTA_MICROSECONDS)
            if self._version == 1:
                # Refused if above the parent's quota, which then holds anyway.
                _offer(f"{path}/cpu.cfs_quota_us", quota)
            else:
                _offer(f"{path}/cpu.max", f"{quota} {CPU_PERIOD_MICROSECONDS}")

    def patrol(self, session: int, others: Collection[int] | None) -> None:
        """Kill the container if it is over its limit.

        With `others`, the sessions of all other containers, every process outside those is its own.
        """
        if path := self._paths.get("memory"):
            # Version 1 kills one process, and leaves the rest to wait for it or to do without it.
            if self._events().get("oom_kill", 0) > self._kills_told:
                linux.kill(map(int, linux.read(f"{path}/cgroup.procs").split()))
            return
        processes = linux.session_family(session) if others is None else linux.family_but(others)
        if linux.memory_held(processes, exact_above=self._memory) > self._memory:
            self._caught = True
            linux.kill(processes)

    def overrun(self) -> str | None:
        """What to tell the user, if a process was killed for memory since this was last asked."""
        caught, self._caught = self._caught, False
        limit = f"{self._memory >> 20} MiB"
        if "memory" in self._paths:
            kills = self._events().get("oom_kill", 0)
            caught, self._kills_told = kills > self._kills_told, kills
            if caught and not self._reached_limit():
                return f"ran out of memory (its host ran short, before its limit of {limit})"
        return f"ran out of memory (its limit is {limit})" if caught else None

    def remove(self) -> None:
        for path in self._versions:
            with contextlib.suppress(OSError):
                os.rmdir(path)

    def _events(self) -> dict[str, int]:
        file = "memory.oom_control" if self._version == 1 else "memory.events"
        lines = linux.read(f"{self._paths['memory']}/{file}").splitlines()
        return {name: int(count) for name, count in map(str.split, lines)}

    def _reached_limit(self) -> bool:
        if self._version == 2:
            return self._events().get("oom", 0) > 0
        peak = linux.read(f"{self._paths['memory']}/memory.max_usage_in_bytes")
        return not peak or int(peak) > 0.95 * self._memory


@contextlib.contextmanager
def oom_score(adjustment: int | None) -> Iterator[None]:
    """Processes that are started in the block inherit this, before they can start any others."""
    if adjustment is None or (own := _own_oom_score()) is None:
        yield
        return
    file, usual = own
    with contextlib.suppress(OSError):
        os.pwrite(file, b"%d" % adjustment, 0)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.pwrite(file, usual, 0)


@cache
def _own_oom_score() -> tuple[int, bytes] | None:
    try:
        file = os.open("/proc/self/oom_score_adj", os.O_RDWR)
        return file, os.read(file, 16)
    except OSError:
        return None


def _write(path: str, value: object) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(str(value).encode())


def _offer(path: str, value: object) -> None:
    """Set what not every kernel has."""
    with contextlib.suppress(OSError):
        _write(path, value)
