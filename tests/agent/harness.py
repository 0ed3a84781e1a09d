"""A small nodes service that tests steer by hand, and agents to attach to it."""

import asyncio
import contextlib
import getpass
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import grpc
import psutil

from ganger.config import ClientConfig
from ganger.errors import GangerError, Reason
from ganger.frames import joined, split
from ganger.v1 import agent_pb2_grpc
from ganger.v1.agent_pb2 import AgentOrders, Assignment, Call
from ganger.v1.grant_pb2 import STOP_CAUSE_PREEMPTED, Grant, Stop
from ganger.v1.stream_pb2 import Frame
from ganger.v1.task_pb2 import (
    TASK_STATE_ENDED,
    TASK_STATE_RUNNING,
    Container,
    ExecCommand,
    LogQuery,
    Task,
)
from ganger_agent.service import running
from ganger_agent.settings import AgentSettings

USER = getpass.getuser()
PATIENCE = 30


def sh(script, name="main", **fields):
    return Container(name=name, command=["sh", "-c", script], **fields)


async def eventually(condition):
    async with asyncio.timeout(PATIENCE):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Conversation:
    """One call, from the caller's side."""

    def __init__(self):
        self.answers = asyncio.Queue(maxsize=4)
        self.inputs = asyncio.Queue()
        self.stdout = self.stderr = b""
        self.exit_code = None
        self.chunks = []

    async def step(self):
        answer = await asyncio.wait_for(self.answers.get(), PATIENCE)
        if answer is None:
            return False
        if answer.HasField("error"):
            raise GangerError(Reason(answer.error.reason), answer.error.message)
        if answer.HasField("log"):
            self.chunks.append(answer.log)
        self.stdout += answer.log.data + answer.output.stdout
        self.stderr += answer.output.stderr
        if answer.output.HasField("exit_code"):
            self.exit_code = answer.output.exit_code
        return True

    async def until(self, text):
        while text.encode() not in self.stdout:
            assert await self.step(), self.stdout
        return self.stdout.decode()

    async def finish(self):
        while await self.step():
            pass
        return self

    def hang_up(self):
        self.inputs.put_nowait(None)


class Nodes(agent_pb2_grpc.AgentServiceServicer):
    def __init__(self, directory: Path):
        self.directory = directory / "agent"
        self.database_id = "first"
        self.assignments = {}
        self.statuses = {}
        self.node = None
        self.snapshots = []
        self.reachable = True
        self.lease_seconds = 60
        """Zero leaves pings unanswered."""
        self._orders = None
        self._changed = asyncio.Event()
        self._calls = {}
        self._numbers = itertools.count(1)
        self._processes = []

    @contextlib.asynccontextmanager
    async def serving(self):
        server = grpc.aio.server(options=[("grpc.http2.max_ping_strikes", 0)])
        agent_pb2_grpc.add_AgentServiceServicer_to_server(self, server)
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        self.config = ClientConfig(address, address, address, token="token")
        await server.start()
        try:
            yield self
        finally:
            for process in self._processes:
                process.terminate()
                await asyncio.to_thread(process.wait)
            await server.stop(None)

    async def Attach(self, updates, context):
        if not self.reachable:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "out of reach")
        await context.send_initial_metadata(())
        orders = asyncio.Queue()

        async def listen():
            async for update in joined(updates):
                if update.frame.snapshot:
                    self.snapshots.append(update)
                    self._orders = orders
                    frame = Frame(snapshot=True, database_id=self.database_id)
                    self.send(frame=frame, assignments=self.assignments.values())
                if update.HasField("ping_time") and self.lease_seconds:
                    self.send(lease={"ping_time": update.ping_time, "seconds": self.lease_seconds})
                self.node = update.nodes[-1] if update.nodes else self.node
                self.statuses |= {status.task_id: status for status in update.tasks}
                self._changed.set()

        listening = asyncio.create_task(listen())
        try:
            while (update := await orders.get()) is not None:
                for part in split(update):
                    yield part
        finally:
            listening.cancel()

    async def AnswerCall(self, answers, context):
        call = self._calls.pop((await anext(answers)).call_id)

        async def listen():
            async for answer in answers:
                if answer.done:
                    break
                await call.answers.put(answer)
            await call.answers.put(None)
            call.hang_up()

        listening = asyncio.create_task(listen())
        try:
            while (message := await call.inputs.get()) is not None:
                yield message
        finally:
            listening.cancel()

    def send(self, **fields):
        if self._orders is not None:
            self._orders.put_nowait(AgentOrders(**fields))

    def cut(self):
        self._orders.put_nowait(None)

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition():
                self._changed.clear()
                await self._changed.wait()

    def assign(self, *containers, gpus=(), ports=(), resources=None, **fields):
        number = next(self._numbers)
        defaults = {"id": f"task-{number}", "user": USER, "admin": True, "grace_seconds": 20}
        task = Task(containers=containers, grant_id=number, **defaults | fields)
        grant = Grant(id=number, node="node-0", gpus=gpus, ports=ports, resources=resources)
        self.assignments[task.id] = Assignment(task=task, grant=grant)
        self.statuses.pop(task.id, None)
        self.send(assignments=[self.assignments[task.id]])
        return task.id

    def stop(self, task_id, grace=None):
        stop = Stop(cause=STOP_CAUSE_PREEMPTED, message="room is needed", grace_seconds=grace)
        self.assignments[task_id].task.stop.CopyFrom(stop)
        self.send(assignments=[self.assignments[task_id]])

    def remove(self, task_id):
        del self.assignments[task_id]
        self.send(removed_tasks=[task_id])

    async def _reached(self, task_id, state):
        await self.until(lambda: task_id in self.statuses and self.statuses[task_id].state >= state)
        return self.statuses[task_id]

    async def started(self, task_id):
        return await self._reached(task_id, TASK_STATE_RUNNING)

    async def ended(self, task_id):
        return await self._reached(task_id, TASK_STATE_ENDED)

    async def run(self, *containers, **fields):
        """A task's last status and its log."""
        task_id = self.assign(*containers, **fields)
        return await self.ended(task_id), await self.log(task_id)

    def call(self, **fields):
        call = Call(id=str(next(self._numbers)), **fields)
        self._calls[call.id] = Conversation()
        self.send(calls=[call])
        return self._calls[call.id]

    def follow(self, task_id, offset=0):
        return self.call(log=LogQuery(task_id=task_id, offset=offset, follow=True))

    async def log(self, task_id, offset=0, user=None):
        call = self.call(log=LogQuery(task_id=task_id, offset=offset), user=user)
        return (await call.finish()).stdout.decode()

    async def pids(self, task_id):
        """The numbers that a task prints before the word "ready"."""
        call = self.follow(task_id)
        text = await call.until("ready")
        call.hang_up()
        return [int(word) for word in text.partition("ready")[0].split()]

    def exec(self, task_id, script, user=None, **fields):
        command = ExecCommand(task_id=task_id, command=["sh", "-c", script], **fields)
        return self.call(exec=command, user=user)

    @contextlib.asynccontextmanager
    async def agent(self, **settings):
        """An agent in this process."""
        settings = {"stop_tasks_on_exit": True, "use_cgroups": False} | settings
        before = len(self.snapshots)
        async with running(AgentSettings(self.config, self.directory, "node-0", **settings)):
            await self.until(lambda: len(self.snapshots) > before)
            try:
                yield
            finally:
                for task_id in list(self.assignments) * settings["stop_tasks_on_exit"]:
                    self.stop(task_id, grace=0)
                    self.remove(task_id)

    async def spawn_agent(self, *flags, prefix=(), **options):
        """An agent in a process of its own."""
        path = self.directory.with_name("client.toml")
        self.config.save(path)
        command = [*prefix, sys.executable, "-m", "ganger_cli", "agent", "--name", "node-0"]
        command += ["--config", str(path), "--dir", str(self.directory), *flags]
        before = len(self.snapshots)
        self._processes.append(process := subprocess.Popen(command, **options))
        await self.until(lambda: len(self.snapshots) > before)
        return process


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
