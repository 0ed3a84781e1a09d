"""How much memory a host has left: on the machine, and in each cgroup that confines its tasks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ganger.units import MIB
from ganger_agent.host.cgroups import Cgroup
from ganger_agent.keeper.system.linux import read, sizes

_NOT_RECLAIMABLE = {
    1: ("total_active_anon", "total_inactive_anon", "total_unevictable"),
    2: (
        *("active_anon", "inactive_anon", "unevictable"),
        *("kernel_stack", "pagetables", "slab_unreclaimable", "sock"),
    ),
}
"""Lines of memory.stat. Shared memory is among the anonymous, and the page cache is left out."""


@dataclass(frozen=True)
class Pool:
    """In bytes, with any swap that it may use."""

    total: int
    used: int
    cgroup: Path | None = None
    """The kernel's name for it; None for the machine."""

    @property
    def room(self) -> int:
        return self.total - self.used

    @property
    def margin(self) -> int:
        """With less room than this it is short: programs' own code starts to be paged out."""
        return min(self.total // 50, 256 * MIB)


@dataclass(frozen=True)
class Reading:
    pools: list[Pool]
    anonymous: int
    """What the machine's processes hold, which follows them more closely than its room does."""


def read_memory(cgroups: Iterable[Cgroup]) -> Reading:
    """Read the host's memory. The reading has no pools on a system that does not tell."""
    machine = Counter(sizes("/proc/meminfo"))
    if "MemAvailable" not in machine:
        return Reading([], 0)
    total = machine["MemTotal"] + machine["SwapTotal"]
    pools = [Pool(total, total - machine["MemAvailable"] - machine["SwapFree"])]
    for cgroup in cgroups:
        pools += _confining(cgroup, machine)
    return Reading(pools, machine["AnonPages"] + machine["Shmem"])


def kept_for_system(physical: int) -> int:
    """What a node does not offer, so that tasks within their requests cannot leave it short."""
    return min(512 * MIB + physical // 50, physical // 4)


def _confining(cgroup: Cgroup, machine: dict[str, int]) -> Iterator[Pool]:
    old = cgroup.version == 1
    for path in cgroup.lineage():
        # Past memory.high the kernel kills nobody, and all but stops everybody.
        limit = _least(path, ["memory.limit_in_bytes"] if old else ["memory.max", "memory.high"])
        if limit >= machine["MemTotal"]:
            continue
        stat = dict(map(str.split, read(f"{path}/memory.stat").splitlines()))
        used = sum(int(stat.get(name, 0)) for name in _NOT_RECLAIMABLE[cgroup.version])
        if old:
            swapped = int(stat.get("total_swap", 0))
            allowed = _least(path, ["memory.memsw.limit_in_bytes"]) - limit
        else:
            swapped = int(read(f"{path}/memory.swap.current") or 0)
            allowed = _least(path, ["memory.swap.max"])
        swap = min(allowed, swapped + machine["SwapFree"])
        yield Pool(limit + swap, used + swapped, cgroup.name(path))


def _least(cgroup: Path, files: Iterable[str]) -> int:
    texts = (read(f"{cgroup}/{file}").strip() for file in files)
    return min((int(text) for text in texts if text.isdigit()), default=2**63)
