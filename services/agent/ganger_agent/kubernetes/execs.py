"""A command inside a pod, over the API server's WebSocket protocol.

Each message starts with the number of its channel.
"""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator

import aiohttp

from ganger.errors import GangerError, Reason
from ganger.v1.task_pb2 import ExecCommand, ExecInput, ExecOutput, TerminalSize
from ganger_agent.kubernetes.api import Api, ApiError, Json
from ganger_agent.kubernetes.status import KILLED
from ganger_common.rpc.streams import TaskSet, background_tasks

_STDIN, _STDOUT, _STDERR, _STATUS, _RESIZE, _CLOSE = (bytes([n]) for n in (0, 1, 2, 3, 4, 255))
_PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")
"""Only the first can close the command's input."""
_END_OF_INPUT = b"\x04"
QUEUED = 16
"""How many messages wait for a command that has no caller, or for its next one."""
QUIET_SECONDS = 5.0


class PodExecs:
    """The commands in one pod. One that has an id outlasts its caller, but not the agent."""

    def __init__(self, api: Api, pod_path: str) -> None:
        self._api = api
        self._path = pod_path
        self._lasting: dict[str, _Lasting] = {}
        self._background = TaskSet()

    def __contains__(self, command_id: str) -> bool:
        return command_id in self._lasting

    def run(
        self, container: str, command: ExecCommand, inputs: AsyncIterator[ExecInput]
    ) -> AsyncGenerator[ExecOutput, None]:
        if not command.id:
            return _run(self._api, self._path, container, command, inputs)
        if command.id not in self._lasting:
            lasting = self._lasting[command.id] = _Lasting()
            outputs = _run(self._api, self._path, container, command, lasting.inputs())
            self._background.start(lasting.gather(outputs))
        return self._lasting[command.id].lend(inputs)

    async def run_quietly(self, container: str, words: list[str]) -> None:
        """One attempt, whatever comes of it."""
        outputs = self.run(container, ExecCommand(command=words), _Lasting().inputs())
        with contextlib.suppress(GangerError, TimeoutError):
            async with asyncio.timeout(QUIET_SECONDS), contextlib.aclosing(outputs):
                async for _ in outputs:
                    pass

    async def aclose(self) -> None:
        await self._background.aclose()


class _Lasting:
    """Holds a command's stream for one caller after another."""

    def __init__(self) -> None:
        self._inputs: asyncio.Queue[ExecInput] = asyncio.Queue(QUEUED)
        self._outputs: deque[ExecOutput] = deque()
        self._last: ExecOutput | GangerError | None = None
        self._caller: object = None
        self._news = asyncio.Event()

    async def inputs(self) -> AsyncIterator[ExecInput]:
        while True:
            yield await self._inputs.get()

    async def gather(self, outputs: AsyncGenerator[ExecOutput, None]) -> None:
        try:
            async with contextlib.aclosing(outputs):
                async for output in outputs:
                    if output.HasField("exit_code"):
                        self._last = output
                        return
                    self._outputs.append(output)
                    self._wake()
                    while len(self._outputs) >= QUEUED:
                        await self._news.wait()
        except GangerError as error:
            self._last = error
        finally:
            self._last = self._last or ExecOutput(exit_code=KILLED)
            self._wake()

    async def lend(self, inputs: AsyncIterator[ExecInput]) -> AsyncGenerator[ExecOutput, None]:
        async def feed() -> None:
            async for message in inputs:
                await self._inputs.put(message)

        caller = self._caller = object()
        self._wake()
        async with background_tasks(feed()):
            while self._caller is caller and (self._outputs or self._last is None):
                if self._outputs:
                    self._wake()
                    yield self._outputs.popleft()
                else:
                    await self._news.wait()
        if self._caller is not caller:
            raise GangerError(Reason.FENCED, "a newer call took it up")
        if isinstance(self._last, GangerError):
            raise self._last
        assert self._last is not None
        yield self._last

    def _wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()


async def _run(
    api: Api, pod_path: str, container: str, command: ExecCommand, inputs: AsyncIterator[ExecInput]
) -> AsyncGenerator[ExecOutput, None]:
    terminal = command.HasField("terminal")
    query = [("container", container), *(("command", word) for word in command.command)]
    query += [(stream, "true") for stream in ("stdin", "stdout", "tty" if terminal else "stderr")]
    exit_code = KILLED
    try:
        async with (
            api.socket(f"{pod_path}/exec", query, _PROTOCOLS) as socket,
            background_tasks(_feed(socket, command, inputs)),
        ):
            async for message in socket:
                if message.type is not aiohttp.WSMsgType.BINARY:
                    break
                channel, data = message.data[:1], message.data[1:]
                if data and channel == _STATUS:
                    exit_code = _exit_code(json.loads(data))
                elif data:
                    yield ExecOutput(stdout=data) if channel == _STDOUT else ExecOutput(stderr=data)
    except ApiError as error:
        raise GangerError(Reason.WRONG_STATE, f"cannot enter the pod: {error}") from None
    yield ExecOutput(exit_code=exit_code)


async def _feed(
    socket: aiohttp.ClientWebSocketResponse, command: ExecCommand, inputs: AsyncIterator[ExecInput]
) -> None:
    async def resize(size: TerminalSize) -> None:
        told = json.dumps({"Width": size.columns, "Height": size.rows})
        await socket.send_bytes(_RESIZE + told.encode())

    terminal = command.HasField("terminal")
    try:
        if terminal:
            await resize(command.terminal)
        async for message in inputs:
            if terminal and message.HasField("resize"):
                await resize(message.resize)
            if message.stdin:
                await socket.send_bytes(_STDIN + message.stdin)
            if message.close_stdin and terminal:
                await socket.send_bytes(_STDIN + _END_OF_INPUT)
            elif message.close_stdin and socket.protocol == _PROTOCOLS[0]:
                await socket.send_bytes(_CLOSE + _STDIN)
    except ConnectionError:
        return  # The command has ended, as the reading side learns.


def _exit_code(status: Json) -> int:
    if status.get("status") == "Success":
        return 0
    for cause in (status.get("details") or {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise GangerError(Reason.INVALID_ARGUMENT, status.get("message", "the command did not start"))


async def no_input() -> AsyncIterator[ExecInput]:
    yield ExecInput()
