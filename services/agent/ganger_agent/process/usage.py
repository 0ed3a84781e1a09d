"""What a task holds of the host's memory, and where that puts it in the kernel's order of kills.

The kernel kills the process with the highest score: its size, plus its oom_score_adj in thousandths
of all memory. A task's processes start with a constant less the task's request, so that the order
is by how far each is over its request. That holds between agents, and while the agent is away.
"""

import contextlib
import signal
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ganger_agent.host.cgroups import places_of
from ganger_agent.keeper.system import linux

_OFFSET = 0.8
"""The constant, as a part of all memory. It puts tasks before the agent and the host's own
processes, and leaves room above for a task whose use is spread over many processes."""
_AGENT_SCORE = -900
_SIZE = ("VmRSS", "VmSwap", "VmPTE")
_PODMAN = ("podman\n", "conmon\n")


@dataclass(frozen=True)
class Usage:
    """In bytes."""

    request: int
    used: int = 0
    sizes: Mapping[int, int] = field(default_factory=dict)
    """Of each process, by pid, as the kernel scores it."""
    cgroup: Path | None = None
    """The cgroup of the task's largest process."""

    @property
    def excess(self) -> int:
        return self.used - self.request

    @property
    def largest(self) -> int:
        return max(self.sizes.values(), default=0)


def weigh(keeper: int, request: int, *, in_podman: bool) -> Usage:
    pids = linux.family(linux.children(keeper))
    statuses = {pid: linux.sizes(f"/proc/{pid}/status") for pid in pids}
    sizes = {pid: sum(status.get(name, 0) for name in _SIZE) for pid, status in statuses.items()}
    if in_podman:
        pids = [pid for pid in pids if linux.read(f"/proc/{pid}/comm") not in _PODMAN]
    if not pids:
        return Usage(request, 0, sizes)
    places = places_of(f"/proc/{max(pids, key=sizes.__getitem__)}")
    used = linux.memory_held(pids, exact_above=request)
    return Usage(request, used, sizes, places.get("memory", places.get("")))


def is_being_killed(pid: int) -> bool:
    status = linux.read(f"/proc/{pid}/status")
    pending = status.partition("\nShdPnd:")[2].partition("\n")[0] or "0"
    return "\nVmRSS:" not in status or bool(int(pending, 16) >> (signal.SIGKILL - 1) & 1)


def first_score(request: int, total: int) -> int:
    return max(_thousandths(_OFFSET * total - request, total), 0)


def scores(usages: Collection[Usage], total: int, *, shield: bool) -> list[int]:
    """Each task's oom_score_adj, by which its largest process stands for all of it.

    With `shield`, a task within its request goes after any large process that is no task's.
    """
    innocent = [usage.largest for usage in usages if usage.excess <= 0]
    offset = max([_OFFSET * total, *innocent])
    if worst := max(usages, key=lambda usage: usage.excess, default=None):
        # No adjustment is above 1000, so the rest go down if the worst cannot go up.
        offset = min(offset, total + worst.largest - worst.excess)
    return [
        _thousandths(total / 50 - usage.largest, total)
        if shield and usage.request and usage.excess <= 0
        else max(_thousandths(offset + usage.excess - usage.largest, total), 0)
        for usage in usages
    ]


def set_score(pids: Iterable[int], score: int) -> None:
    for pid in pids:
        path = Path(f"/proc/{pid}/oom_score_adj")
        with contextlib.suppress(OSError):
            try:
                path.write_text(str(score))
            except PermissionError:
                path.write_text("0")  # Less needs CAP_SYS_RESOURCE.


def spare_this_process() -> None:
    """And the keepers that it starts, if it may."""
    with contextlib.suppress(OSError):
        own = Path("/proc/self/oom_score_adj")
        own.write_text(str(min(int(own.read_text()), _AGENT_SCORE)))


def _thousandths(amount: float, total: int) -> int:
    return min(max(round(1000 * amount / total), _AGENT_SCORE + 1), 1000)
