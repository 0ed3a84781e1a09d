"""Words for a lack of room: how many nodes fail on what, now or even if they were idle."""

from collections import Counter
from typing import NamedTuple

from ganger.runtimes import MOUNTS_LABEL, RUNTIME_LABEL, TAINTS_LABEL
from ganger_scheduler.engine.admission.wording import count, listed, on, tasks
from ganger_scheduler.engine.limits import beyond_maximum
from ganger_scheduler.engine.outputs import Explanation, Limit
from ganger_scheduler.engine.placement.propose import Reach, could_ever_fit, pools_for
from ganger_scheduler.engine.state.amounts import GPU, NODE_COUNTS, ONE, figure
from ganger_scheduler.engine.state.cluster import Cluster
from ganger_scheduler.engine.state.nodes import Machine, Room
from ganger_scheduler.engine.state.obstacles import Why
from ganger_scheduler.engine.state.partitions import Pool
from ganger_scheduler.engine.state.shapes import Shape, Unit

_TRAITS = {
    RUNTIME_LABEL: "with another runtime",
    TAINTS_LABEL: "tainted against it",
    MOUNTS_LABEL: "unable to mount its volumes",
}
"""Labels that users do not write themselves."""


class Census(NamedTuple):
    faults: dict[str, int]
    words: str


def usable_pools(cluster: Cluster, shape: Shape) -> list[Pool]:
    """A task's own partition, and those that would lend to it."""
    return pools_for(cluster, shape, Reach(lenders=True))


def census(cluster: Cluster, shape: Shape, *, idle: bool) -> Census:
    machines = [machine for pool in usable_pools(cluster, shape) for machine in pool.machines]
    faults: Counter[str] = Counter()
    best: dict[str, tuple[int, str]] = {}
    for machine in machines:
        if fault := _bar(machine, shape):
            faults[fault] += 1
            continue
        room = machine.empty() if idle else machine.open()
        if not (lacking := sorted(room.lacking(shape))):
            faults["with room"] += 1
        for name in lacking:
            faults[fault := f"short of {_scarce(room, shape, name)}"] += 1
            free = room.free.get(name, 0)
            if free < dict(shape.need)[name]:
                best[fault] = max(best.get(fault, (0, name)), (free, name))

    free_word = "" if idle else " free"

    def phrase(fault: str) -> str:
        if fault not in best:
            return f"{faults[fault]:,} {fault}"
        most, name = best[fault]
        if not most:
            return f"{faults[fault]:,} with no {fault.removeprefix('short of ')}" + free_word
        return f"{faults[fault]:,} {fault} (at most {figure(name, most)}{free_word})"

    words = ", ".join(phrase(fault) for fault, _ in faults.most_common())
    return Census(dict(faults), f"of {count(len(machines), 'node')}: {words}")


def _bar(machine: Machine, shape: Shape) -> str:
    """What keeps a task off a node, however much is free there."""
    if not machine.node.schedulable:
        return "out of service"
    for key, values in shape.selector:
        if machine.node.labels.get(key) not in values:
            return _TRAITS.get(key) or f"not labelled {key}={'|'.join(sorted(values))}"
    if not machine.suits(shape):
        return f"other than {listed(sorted(shape.nodes | shape.racks))}"
    return ""


def _is_choice(fault: str) -> bool:
    return fault.startswith(("not labelled", "other than"))


def _scarce(room: Room, shape: Shape, name: str) -> str:
    if name == GPU and room.free.get(GPU, 0) >= shape.devices * shape.device_share:
        return "whole devices" if shape.device_share == ONE else "room on one device"
    return name.strip("<>") if name in NODE_COUNTS else name


def never(cluster: Cluster, queue: str, unit: Unit) -> Explanation:
    """Why a unit could not start even on an idle cluster."""
    reach = Reach(lenders=bool(cluster.lenders))
    limit = beyond_maximum(cluster, queue, unit)
    if limit and limit.account and could_ever_fit(cluster, unit):
        path, partition, name = limit.account.queue.path, limit.account.pool.name, limit.resource
        used = limit.account.peak(name)
        return Explanation(
            Why.QUEUE_MAXIMUM,
            f"it needs {figure(name, limit.asked)} to start, more than the maximum of "
            f"queue {path}{on(partition)}, {figure(name, limit.limit)}",
            f"ask for less, use another queue, or raise `maximum` of {path}",
            limit=Limit(
                path, "", partition, name, used / ONE, limit.asked / ONE, limit.limit / ONE
            ),
        )
    for shape, number in unit.members:
        if not could_ever_fit(cluster, cluster.catalogue.unit(((shape, number),)), reach):
            return _too_few_nodes(cluster, shape, number)
    for partition, ask in unit.asks.items():
        for name, amount in ask:
            if amount > (size := cluster.pools[partition].size[name]):
                message = (
                    f"its {count(unit.size, 'task')} need {figure(name, amount)} at once, and all "
                    f"the nodes{on(partition)} together have {figure(name, size)}"
                )
                return Explanation(Why.NEVER_FITS, message, "ask for less, or add nodes")
    message = f"its {count(unit.size, 'task')} together need more than all the nodes have"
    return Explanation(Why.NEVER_FITS, message, "ask for less, or add nodes")


def _too_few_nodes(cluster: Cluster, shape: Shape, number: int) -> Explanation:
    pools = usable_pools(cluster, shape)
    machines = [machine for pool in pools for machine in pool.machines]
    resting = [
        machine.node.name
        for machine in machines
        if not machine.node.schedulable and machine.suits(shape) and machine.empty().copies(shape)
    ]
    ways = [f"bring {listed(resting)} back into service"] if resting else []
    if others := [
        other.name or "the default one"
        for other in cluster.pools.values()
        if other not in pools and other.capacity_when_empty(shape) >= number
    ]:
        ways.append(f"ask for a partition that could hold it ({listed(others)})")
    if not any(machine.node.schedulable for machine in machines):
        where = on(shape.partition) or " on the default partition" * bool(others)
        remedy = ", or ".join([*ways, "start an agent: see `ganger doctor`"])
        return Explanation(Why.NO_NODES, f"no node is in service{where}", remedy)
    fit = sum(pool.capacity_when_empty(shape) for pool in pools)
    found = census(cluster, shape, idle=True)
    if fit:
        holds = f"even idle the nodes{on(shape.partition)} would hold {fit:,}"
        ways += [f"ask for at most {count(fit, 'such task')}", "add nodes"]
    else:
        holds = f"no node{on(shape.partition)} could ever hold one"
        too_large = any(fault.startswith("short of") for fault in found.faults)
        ways += ["ask for less in each task"] * too_large
        ways += ["let it run on other nodes"] * any(map(_is_choice, found.faults))
        ways.append("add a node that would hold one")
    message = f"it needs {tasks(shape, number)}, and {holds}"
    if set(found.faults) != {"with room"}:
        message += f"; {found.words}"
    return Explanation(Why.NEVER_FITS, message, ", or ".join(ways), nodes=found.faults)
