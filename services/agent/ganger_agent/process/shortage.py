"""When the host runs short of memory, the task that is most over its request dies, and is told so.

The kernel acts only when nothing is left, which can come after minutes of paging. So this kills
just before that, and keeps the kernel's own order right for a task that grows too fast for it.
"""

import asyncio
import contextlib
import math
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import structlog

from ganger.units import MIB
from ganger_agent.host.cgroups import Cgroup
from ganger_agent.host.memory import Pool, Reading, read_memory
from ganger_agent.host.oom_kills import OomKill, OomKills
from ganger_agent.keeper.system import linux
from ganger_agent.keeper.wire import Message
from ganger_agent.process import usage as weighing
from ganger_agent.process.logs.directories import Logs
from ganger_agent.process.plan import CREATING
from ganger_agent.process.task_handle import TaskHandle
from ganger_agent.process.usage import Usage

FILL_BYTES_PER_SECOND = 8 * 2**30
"""The next look comes before tasks that grow this fast could take the room."""
SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.025, 1.0
PATIENCE_SECONDS = 0.25
"""A kill waits this long for each halving of the task's excess. So where agents share a host, the
one with the worst task acts first, and the others then find room."""
KERNELS_TURN_SECONDS = 0.25
"""With next to no room left, the kernel gets this long to kill first. A process that anyone else
kills leaves the kernel's list before its memory is free, and the kernel would kill a second."""
DYING_SECONDS = 30.0
"""How long a task that was killed may take to give its memory back."""
TREND_SECONDS = 5.0
SAME_TIME_SECONDS = 2.0
"""How near a task's death must be to a kill by the kernel to be put down to it."""
KILLED = 128 + signal.SIGKILL
_NOTE = "short_of_memory"

log = structlog.get_logger()


class MemoryWatcher:
    """Watches the host's memory, and in a shortage kills the task most over its request."""

    def __init__(
        self,
        cgroups: Collection[Cgroup],
        tasks: Mapping[str, TaskHandle],
        logs: Logs,
        kill: Callable[[TaskHandle], None],
    ) -> None:
        self._cgroups, self._tasks, self._logs, self._kill = cgroups, tasks, logs, kill
        self._pools = read_memory(cgroups).pools
        """As of the last look, and without the tasks that are outside their cgroup."""
        self._looked_at = time.monotonic()
        self._busy = asyncio.Event()
        self._busy.set()
        self._keepers: dict[str, int] = {}
        self._usages: dict[str, Usage] = {}
        self._weighed: Reading | None = None
        self._weigh_again_at = 0.0
        self._others: deque[tuple[float, int]] = deque()
        """Lately, when and how much was used by all that is not this agent's tasks."""
        self._short_since = math.inf
        self._kernels_turn_ends = 0.0
        """Zero until this shortage has left next to no room."""
        self._notes: dict[str, Message] = {}
        """Why each task that is being killed is."""
        self._kernel = OomKills()
        self._unclaimed = deque(self._kernel.news([p.cgroup for p in self._pools]), maxlen=64)
        weighing.spare_this_process()

    def close(self) -> None:
        self._kernel.close()

    def admit(self, task: TaskHandle, plan: Message) -> None:
        """Add to the plan of a task that starts its place in the kernel's order."""
        if not self._pools:
            return
        if not self._busy.is_set():
            self._busy.set()
            self._kernel.news(())  # Kills from before any task ran concern no task.
            self._unclaimed.clear()
        score = plan["oom_score"] = weighing.first_score(_request(task), self._total)
        for program in plan["init_containers"] if task.assignment.task.use_images else ():
            # A container does not inherit it from podman.
            if program["name"] == CREATING and "create" in (command := program["command"]):
                command.insert(command.index("create") + 1, f"--oom-score-adj={score}")

    async def watch(self) -> None:
        while self._pools:
            if not self._tasks:
                self._busy.clear()
                await self._busy.wait()
            room = await self._look()
            pause = max(room / FILL_BYTES_PER_SECOND, SHORTEST_PAUSE_SECONDS)
            await asyncio.sleep(min(pause, LONGEST_PAUSE_SECONDS))

    def explain(self, task: TaskHandle, facts: Message) -> Message:
        """The result of a task that has ended: its keeper's, unless the shortage ended it."""
        result: Message = facts["result"]
        failed = result.get("exit_code") or result["outcome"] == "INIT_FAILED"
        if self._pools and (failed or task.id in self._usages):
            self._hear_kernel()
        note = self._notes.pop(task.id, None) or facts.get(_NOTE)
        if failed and note is None and not result.get("signalled"):
            note = self._claim_kill(task, result)
        self._keepers.pop(task.id, None)
        self._usages.pop(task.id, None)
        if note is None or not (failed or result.get("signalled") or note["certain"]):
            return result
        started = result.get("start_time") is not None
        return {
            "outcome": "EXITED" if started else "INIT_FAILED",
            "exit_code": KILLED if started else None,
            "start_time": result.get("start_time"),
            "end_time": result.get("end_time"),
            "out_of_memory": True,
            "message": note["message"],
        }

    @property
    def _total(self) -> int:
        return min(pool.total for pool in self._pools)

    async def _look(self) -> int:
        """Returns the room that is left."""
        self._hear_kernel()
        reading = read_memory(self._cgroups)
        self._pools, self._looked_at = reading.pools, time.monotonic()
        if self._worth_weighing(reading):
            await self._weigh()
            before = self._tightest().used
            self._weighed = read_memory(self._cgroups)
            self._pools = self._weighed.pools
            await self._rank(shield=self._others_take_the_room(before))
        pool, now = self._tightest(), time.monotonic()
        dying = any(now < note["at"] + DYING_SECONDS for note in self._notes.values())
        if pool.room >= pool.margin or dying:
            self._short_since = math.inf
        else:
            if self._short_since == math.inf:
                self._short_since, self._kernels_turn_ends = now, 0.0
            if pool.room < pool.margin / 2 and not self._kernels_turn_ends:
                self._kernels_turn_ends = now + KERNELS_TURN_SECONDS
            self._relieve(pool, now - max(self._short_since, self._kernels_turn_ends))
        return pool.room

    def _tightest(self) -> Pool:
        def with_strays(pool: Pool) -> Pool:
            """A cgroup that confines the agent stands for the host, even to podman's containers."""
            strays = (
                usage.used
                for usage in self._usages.values()
                if pool.cgroup and usage.cgroup and not usage.cgroup.is_relative_to(pool.cgroup)
            )
            return replace(pool, used=pool.used + sum(strays))

        return min(map(with_strays, self._pools), key=lambda pool: pool.room - pool.margin)

    def _worth_weighing(self, reading: Reading) -> bool:
        """Weighing large tasks is slow, so it is done when something has changed."""
        if (last := self._weighed) is None:
            return True
        pool = self._tightest()
        if pool.room < pool.total / 2 and time.monotonic() >= self._weigh_again_at:
            return True
        changes = [a.used - b.used for a, b in zip(reading.pools, last.pools, strict=False)]
        changes.append(reading.anonymous - last.anonymous)
        return max(map(abs, changes)) > max(pool.room / 8, pool.margin / 4)

    async def _weigh(self) -> None:
        def weigh_all(tasks: list[TaskHandle]) -> dict[str, tuple[int, Usage]]:
            found = {}
            for task in tasks:
                if keeper := self._keepers.get(task.id) or self._find_keeper(task.id):
                    in_podman = task.assignment.task.use_images
                    usage = weighing.weigh(keeper, _request(task), in_podman=in_podman)
                    found[task.id] = keeper, usage
            return found

        began = time.monotonic()
        tasks = [task for task in self._tasks.values() if task.keeper is not None]
        found = await asyncio.to_thread(weigh_all, tasks)
        self._weigh_again_at = time.monotonic() + max(1, 50 * (time.monotonic() - began))
        self._hear_kernel()  # While the last figures still have a process that it killed meanwhile.
        # A keeper whose task has ended meanwhile may have another.
        still = (task.id for task in tasks if task.keeper is not None and task.id in found)
        self._keepers = {id_: found[id_][0] for id_ in still}
        self._usages = {id_: found[id_][1] for id_ in self._keepers}

    def _find_keeper(self, task_id: str) -> int | None:
        """The pid of the parent of the processes in a task's journal."""
        with contextlib.suppress(OSError):
            for key, ticks in self._logs.journal(task_id).items():
                if key.startswith("process ") and ticks is not None:
                    parent = linux.parent(pid := int(key.split()[1]))
                    if linux.start_ticks(pid) == ticks and parent not in (1, os.getpid()):
                        return parent
        return None

    def _others_take_the_room(self, used_before_weighing: int) -> bool:
        """A shielded task that suddenly grows ranks too low until the next look, so only then."""
        pool, now = self._tightest(), time.monotonic()
        ours = sum(usage.used for usage in self._usages.values())
        least, most = sorted((used_before_weighing - ours, pool.used - ours))
        self._others.append((now, most))
        while len(self._others) > 2 and self._others[1][0] < now - TREND_SECONDS:
            self._others.popleft()
        growth = least - min(used for _, used in self._others)
        return pool.room < max(growth, pool.margin)

    async def _rank(self, *, shield: bool) -> None:
        usages = list(self._usages.values())
        scores = weighing.scores(usages, self._total, shield=shield)

        def set_scores() -> None:
            for usage, score in zip(usages, scores, strict=True):
                weighing.set_score(usage.sizes, score)

        await asyncio.to_thread(set_scores)

    def _over(self) -> dict[str, int]:
        """By how much each task is over its request, of those that are not being killed."""
        usages = self._usages.items()
        return {id_: u.excess for id_, u in usages if u.excess > 0 and id_ not in self._notes}

    def _relieve(self, pool: Pool, short_seconds: float) -> None:
        over = self._over()
        if sum(over.values()) < pool.margin:
            return  # Something else has the memory, and killing tasks would not mend that.
        worst = max(over, key=over.__getitem__)
        if short_seconds >= PATIENCE_SECONDS * math.log2(pool.total / over[worst]):
            self._condemn(self._tasks[worst], 0, certain=False)

    def _hear_kernel(self) -> None:
        room = min(pool.room for pool in self._pools)
        could_be_short = room < FILL_BYTES_PER_SECOND * (time.monotonic() - self._looked_at + 0.1)
        for kill in self._kernel.news([pool.cgroup for pool in self._pools]):
            if not kill.for_host and not could_be_short:
                continue
            self._short_since = math.inf
            if (victim := self._victim_of(kill)) is None:
                self._unclaimed.append(kill)
            elif victim not in self._notes:
                # The rest of it would wait for that process, or do without it.
                self._condemn(self._tasks[victim], kill.held, certain=kill.pid is not None)

    def _victim_of(self, kill: OomKill) -> str | None:
        if kill.pid is None:
            victim = self._worst_if_dying()
        else:
            victim = next((id_ for id_, u in self._usages.items() if kill.pid in u.sizes), None)
        if victim is None or kill.for_host:
            return victim
        # Under a limit of its own it may have met that instead, which its keeper will tell.
        task = self._tasks[victim].assignment.task
        limited = any(
            each.limits.get("memory") for each in (*task.init_containers, *task.containers)
        )
        return None if limited else victim

    def _worst_if_dying(self) -> str | None:
        if not (over := self._over()):
            return None
        usage = self._usages[worst := max(over, key=over.__getitem__)]
        large = [pid for pid, size in usage.sizes.items() if size > self._total / 20]
        return worst if any(map(weighing.is_being_killed, large)) else None

    def _claim_kill(self, task: TaskHandle, result: Message) -> Message | None:
        """For a process that was never weighed, as when the agent was away."""
        by_sigkill = KILLED in (result.get("exit_code"), result.get("init_exit_code"))
        if not by_sigkill and not result.get("out_of_memory"):
            return None
        end = result.get("end_time") or time.time()
        near = [kill for kill in self._unclaimed if abs(kill.time - end) < SAME_TIME_SECONDS]
        if not near:
            return None
        self._unclaimed.remove(kill := min(near, key=lambda kill: abs(kill.time - end)))
        if result.get("out_of_memory") and not kill.for_host:
            return None
        return self._note(task, kill.held, certain=False)

    def _condemn(self, task: TaskHandle, held: int, *, certain: bool) -> None:
        """With `certain`, one of its processes has been killed, however it goes on to end."""
        note = self._notes[task.id] = self._note(task, held, certain=certain)
        self._kill(task)
        log.warning("killed a task for memory", task=task.id, cause=note["message"])
        with contextlib.suppress(OSError):
            self._logs.record(task.id, {_NOTE: note})

    def _note(self, task: TaskHandle, held: int, *, certain: bool) -> Message:
        request = _request(task)
        used = max(held, self._usages.get(task.id, Usage(request)).used)
        message = f"its host ran short of its {self._total // MIB} MiB of memory: it asked for "
        message += f"{request // MIB} MiB" if request else "none"
        if used:
            message += f" and used {math.ceil(used / MIB)} MiB"
        return {"message": message, "certain": certain, "at": time.monotonic()}


def _request(task: TaskHandle) -> int:
    return int(task.assignment.grant.resources.get("memory", 0) * MIB)
