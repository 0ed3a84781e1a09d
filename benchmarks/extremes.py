"""How long the scheduler's core holds its event loop for the largest input that it accepts.

Prints, for each case, the longest single call into the core and the time of all calls together.
"""

import argparse
import time
from collections.abc import Callable, Iterable

from ganger.v1 import scheduler_pb2 as pb
from ganger.v1.demand_pb2 import Demand, LabelValues, ResourceRequest
from ganger.v1.stream_pb2 import Frame
from ganger_common.core.interface import Link, Stored
from ganger_common.identity import Identity, Role
from ganger_common.settings import SchedulerSettings
from ganger_scheduler.core import CAPACITY, DEMANDS, SchedulerCore

JOBS, NODES = Identity("jobs", Role.SERVICE), Identity("nodes", Role.SERVICE)
SIZE = {"vcores": 96, "memory": 768 * 1024, "gpu": 8}
TINY = {"vcores": 0.001}


class Rig:
    def __init__(self, nodes: int) -> None:
        self.now, self.calls = 1000.0, []
        self.core = SchedulerCore(Stored("extremes"), self.now, SchedulerSettings(""))
        self.owner, self.nodes = Link(DEMANDS, JOBS), Link(CAPACITY, NODES)
        self.grants: list[int] = []
        self.inventory = [
            pb.NodeCapacity(
                name=f"n{n}",
                address=f"n{n}",
                resources=SIZE,
                gpus=range(8),
                schedulable=True,
                labels={"host": f"n{n}"},
                first_port=1024,
                last_port=65535,
            )
            for n in range(nodes)
        ]
        self.report(frame=Frame(snapshot=True), nodes=self.inventory)
        self.ask(frame=Frame(snapshot=True))
        self.calls.clear()

    def timed(self, call: Callable, *arguments: object) -> object:
        began = time.process_time()
        answer = call(*arguments)
        self.calls.append(time.process_time() - began)
        return answer

    def settle(self) -> None:
        while True:
            due = self.timed(self.core.advance, self.now)
            for link, update in self.core.out.take().messages:
                if link is self.owner:
                    self.grants += [grant.id for grant in update.grants]
            if due is None or due > self.now:
                return

    def ask(self, **fields: object) -> None:
        self.timed(self.core.received, self.owner, pb.OwnerUpdate(**fields), self.now)
        self.settle()

    def report(self, **fields: object) -> None:
        self.timed(self.core.received, self.nodes, pb.CapacityUpdate(**fields), self.now)
        self.settle()

    def live_through(self, *demands: Demand) -> None:
        """They come, are explained, lose a node to a drain, see a task end, and go."""
        self.ask(demands=demands)
        self.timed(self.core.explain, JOBS, pb.ExplainDemandRequest(demand_id=demands[-1].id))
        self.timed(self.core.list_queues, pb.ListQueuesRequest())
        self.report(ended_grants=[{"grant_id": id, "slot_done": True} for id in self.grants[:1]])
        drained = pb.NodeCapacity()
        drained.CopyFrom(self.inventory[0])
        drained.schedulable, drained.drain_time = False, self.now + 600
        self.report(nodes=[drained])
        self.ask(removed_demands=[each.id for each in demands])
        self.report(ended_grants=[{"grant_id": id} for id in dict.fromkeys(self.grants)])


def demand(id: object, requests: Iterable[dict], *, gang: bool = True, **fields: object) -> Demand:
    made = [ResourceRequest(id=str(n), **{"count": 1} | each) for n, each in enumerate(requests)]
    minimum = sum(each.count for each in made) if gang else 1
    return Demand(id=str(id), user="ann", requests=made, minimum=minimum, **fields)


def on(key: str, value: str) -> dict:
    return {"resources": TINY, "selector": {key: LabelValues(values=[value])}}


def cases() -> dict[str, list[Demand]]:
    many = [{"count": 100_000, "resources": TINY}]
    unlike = [{"count": 10, "resources": {"vcores": 1 + n / 1000}} for n in range(1000)]
    slivers = [{"resources": {"gpu": 0.001 * (n + 1)}} for n in range(1000)]
    return {
        "a gang of 100,000 slots": [demand(0, many, time_limit_seconds=1e10)],
        "100,000 slots, one by one": [demand(0, many, gang=False)],
        "100,000 slots that wait": [demand(0, [{"count": 100_000, "resources": SIZE}], gang=False)],
        "100,000 slots that wait behind others": [
            demand(0, [{"count": 50, "resources": {"vcores": 50}}], time_limit_seconds=60),
            demand(1, [{"count": 96_000, "resources": {"vcores": 2}}]),
            demand(2, [{"resources": TINY}], time_limit_seconds=1e10),
        ],
        "a gang of 1,000 unlike requests": [demand(0, unlike)],
        "1,000 unlike requests, one by one": [demand(0, unlike, gang=False)],
        "1,000 unlike fractions of a GPU": [demand(0, slivers)],
        "1,000 selectors": [demand(0, [on("host", f"n{n}") for n in range(1000)])],
        "1,000 labels that no node has": [demand(0, [on(f"l{n}", "x") for n in range(1000)])],
        "1,000 slots of 1,024 ports": [demand(0, [{"count": 1000, "ports": 1024}])],
        "32,000 resource names": [
            demand(0, [{"resources": {f"r{n}.{m}": 1e12 for m in range(32)}} for n in range(1000)])
        ],
        "2,000 demands, each for a new resource": [
            demand(n, [{"resources": {f"r{n}": 1}}]) for n in range(2000)
        ],
        "2,000 demands, each for a new label": [demand(n, [on(f"l{n}", "x")]) for n in range(2000)],
        "extreme limits and priorities": [
            demand(n, [{"resources": SIZE}], time_limit_seconds=limit, priority=priority)
            for n, (limit, priority) in enumerate([(1e-300, -(2**31)), (1e10, 2**31 - 1)] * 1500)
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    args = parser.parse_args()
    print(f"{'':42}{'longest, s':>11}{'in all, s':>11}")
    for name, demands in cases().items():
        if args.only in name:
            (rig := Rig(args.nodes)).live_through(*demands)
            print(f"{name:42}{max(rig.calls):11.2f}{sum(rig.calls):11.2f}", flush=True)


if __name__ == "__main__":
    main()
