"""An agent whose nodes run nothing, and which says extreme things of them and of their tasks."""

import asyncio
import contextlib
import random
import time

from ganger.duplex import exchange
from ganger.errors import GangerError
from ganger.frames import joined, split
from ganger.limits import MAX_FILE_BYTES
from ganger.transport import bearer, open_channel
from ganger.v1 import agent_pb2_grpc, task_pb2
from ganger.v1.agent_pb2 import AgentUpdate, Gpu, NodeReport
from ganger.v1.stream_pb2 import Frame
from tests.extremes.messages import distort

STOPPED, EXITED = task_pb2.TASK_OUTCOME_STOPPED, task_pb2.TASK_OUTCOME_EXITED
NAMES = [f"odd-{number}" for number in range(4)]


def plain_report(name):
    return NodeReport(
        name=name,
        address="127.0.0.1",
        resources={"vcores": 8000, "memory": 10**7, "gpu": 8},
        gpus=[Gpu(index=index) for index in range(8)],
        labels={"odd": "yes"},
        first_port=1024,
        last_port=20_000,
        runtime="process",
        mounts=True,
    )


class OddAgent:
    def __init__(self, config, seed):
        self._config, self._rng = config, random.Random(seed)
        self._outgoing = asyncio.Queue()
        self._known = {}
        self.closures = []
        """Why its stream was closed, each time."""

    def report(self, rng):
        """The first node stays sound, so that large jobs have somewhere to go."""
        report = plain_report(rng.choice(NAMES[1:]))
        said = distort(rng, report, spare=["name", "removed"]) if rng.random() < 0.85 else "sound"
        if report.ByteSize() <= MAX_FILE_BYTES:
            self._outgoing.put_nowait(AgentUpdate(nodes=[report]))
        return said

    async def run(self):
        async with open_channel(self._config, self._config.nodes) as channel:
            attach = agent_pb2_grpc.AgentServiceStub(channel).Attach
            while True:
                call = attach(metadata=bearer(self._config), wait_for_ready=True)
                try:
                    async with contextlib.aclosing(exchange(call, self._updates())) as orders:
                        async for update in joined(orders):
                            self._obey(update)
                except GangerError as error:
                    self.closures.append(error)
                finally:
                    call.cancel()
                await asyncio.sleep(0.2)

    async def _updates(self):
        self._outgoing = outgoing = asyncio.Queue()
        frame, nodes = Frame(snapshot=True, database_id="odd"), map(plain_report, NAMES)
        update = AgentUpdate(frame=frame, agent="odd", nodes=nodes, tasks=self._known.values())
        while True:
            update.ping_time = time.time()
            for part in split(update):
                yield part
            try:
                update = await asyncio.wait_for(outgoing.get(), 3)
            except TimeoutError:
                update = AgentUpdate()

    def _obey(self, orders):
        update, rng = AgentUpdate(), self._rng
        listed = {each.task.id for each in orders.assignments}
        for task_id in self._known.keys() - listed if orders.frame.snapshot else ():
            update.tasks.add(task_id=task_id, state=task_pb2.TASK_STATE_ENDED)
        for task_id in orders.removed_tasks:
            self._known.pop(task_id, None)
        for place, assignment in enumerate(orders.assignments):
            task, stopping = assignment.task, assignment.task.HasField("stop")
            self._known[task.id] = plain = task_pb2.TaskStatus(
                task_id=task.id, node=assignment.grant.node, state=task_pb2.TASK_STATE_RUNNING
            )
            if stopping or rng.random() < 0.5 / len(orders.assignments):
                plain.state, plain.exit_code = task_pb2.TASK_STATE_ENDED, rng.choice((0, 1))
                plain.outcome = STOPPED if stopping else EXITED
                plain.stop.CopyFrom(task.stop)
            update.tasks.append(plain)
            if not place:
                distort(rng, update.tasks[-1], spare=["task_id"] + ["state"] * stopping)
        if update.tasks and update.tasks[0].ByteSize() > MAX_FILE_BYTES:
            update.tasks[0].CopyFrom(self._known[update.tasks[0].task_id])
        if update.tasks:
            self._outgoing.put_nowait(update)
