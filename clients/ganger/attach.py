"""Joins this process's standard streams to a command inside a replica."""

import asyncio
import os
import signal
import sys
import termios
import threading
import tty
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing, contextmanager, nullcontext, suppress

from ganger.client import AsyncClient
from ganger.errors import GangerError, Reason
from ganger.jobs.references import JobName
from ganger.v1.task_pb2 import ExecInput, ExecOutput, TerminalSize

_STDIN, _STDOUT = 0, 1
_READ_BYTES = 2**16
_OUTAGES = (
    Reason.UNREACHABLE,
    Reason.STORAGE_FAILED,
    Reason.RATE_LIMITED,
    Reason.INTERNAL,
    Reason.FENCED,
)
"""FENCED, because an earlier try may reach the agent after a later one."""


async def attach(
    client: AsyncClient,
    job: JobName,
    command: Sequence[str],
    *,
    replica: str = "",
    allow_terminal: bool = True,
    lasting: bool = False,
) -> int:
    """Run the command and return its exit code. It gets a terminal if this process has one.

    A `lasting` one gets no terminal, and is followed through any outage.
    """
    terminal = allow_terminal and not lasting and os.isatty(_STDIN) and os.isatty(_STDOUT)
    size = _terminal_size() if terminal else None
    keys = _Input(terminal)
    if lasting:
        outputs = _through_outages(client, job, command, replica, keys)
    else:
        outputs = client.exec(job, command, replica=replica, inputs=keys, terminal=size)
    with _raw_terminal() if terminal else nullcontext():
        async with aclosing(outputs):
            async for output in outputs:
                for stream, data in ((sys.stdout, output.stdout), (sys.stderr, output.stderr)):
                    stream.buffer.write(data)
                    stream.buffer.flush()
                if output.HasField("exit_code"):
                    return output.exit_code
    raise GangerError(Reason.UNREACHABLE, "the command's stream ended before the command did")


async def _through_outages(
    client: AsyncClient, job: JobName, command: Sequence[str], replica: str, keys: "_Input"
) -> AsyncGenerator[ExecOutput, None]:
    name = uuid.uuid4().hex
    for delay in client.connection.config.retry_delays(endless=True):
        try:
            outputs = client.exec(job, command, replica=replica, inputs=keys, id=name)
            async with aclosing(outputs):
                async for output in outputs:
                    yield output
        except GangerError as error:
            if error.reason not in _OUTAGES:
                raise
        await asyncio.sleep(delay)


class _Input:
    """This process's standard input, for one call after another."""

    def __init__(self, terminal: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._given: asyncio.Queue[ExecInput] = asyncio.Queue()
        self._wanted = threading.Semaphore(1)
        self._ended = False
        # On a thread, because standard input may be a file, which an event loop cannot watch.
        threading.Thread(target=self._read, daemon=True).start()
        if terminal:
            self._loop.add_signal_handler(
                signal.SIGWINCH, lambda: self._given.put_nowait(ExecInput(resize=_terminal_size()))
            )

    async def __aiter__(self) -> AsyncIterator[ExecInput]:
        while not self._ended:
            given = await self._given.get()
            self._ended = given.close_stdin
            if given.stdin:
                self._wanted.release()
            if not self._ended:
                yield given

    def _read(self) -> None:
        data = b"start"
        while data and self._wanted.acquire():
            try:
                data = os.read(_STDIN, _READ_BYTES)
            except OSError:
                data = b""
            with suppress(RuntimeError):
                given = ExecInput(stdin=data, close_stdin=not data)
                self._loop.call_soon_threadsafe(self._given.put_nowait, given)


def _terminal_size() -> TerminalSize:
    size = os.get_terminal_size(_STDOUT)
    return TerminalSize(rows=size.lines, columns=size.columns)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    saved = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSADRAIN)  # The default would discard what was typed ahead.
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, saved)
