"""The input and the terminal of a command that runs inside a replica."""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping

from ganger.errors import refusal
from ganger.v1.task_pb2 import ExecInput, TerminalSize
from ganger.values import arguments

Piece = ExecInput | bytes | str
Inputs = Piece | Iterable[Piece] | AsyncIterable[Piece] | None

_BYTES = (bytes, bytearray, memoryview)
_END = object()


def terminal_size(terminal: object) -> TerminalSize | None:
    if isinstance(terminal, os.terminal_size):
        return TerminalSize(rows=terminal.lines, columns=terminal.columns)
    if not isinstance(terminal, TerminalSize | None):
        raise refusal("terminal", "a TerminalSize or an os.terminal_size", terminal)
    return terminal


def exec_inputs(inputs: object) -> AsyncIterator[ExecInput]:
    """What is known in full is checked now, before the command starts."""
    if isinstance(inputs, AsyncIterable):
        return (_message(piece) async for piece in inputs)
    if isinstance(inputs, Iterator):
        return _each(inputs)
    is_one = isinstance(inputs, (*_BYTES, Mapping))
    return _each(iter([*map(_message, [inputs] if is_one else arguments.items(inputs))]))


async def _each(pieces: Iterator[object]) -> AsyncIterator[ExecInput]:
    # A file or a generator may block, and must not hold up the command's output.
    while (piece := await asyncio.to_thread(next, pieces, _END)) is not _END:
        yield _message(piece)


def _message(piece: object) -> ExecInput:
    if isinstance(piece, str):
        return ExecInput(stdin=arguments.text("inputs", piece).encode())
    if isinstance(piece, _BYTES):
        return ExecInput(stdin=bytes(piece))
    if not isinstance(piece, ExecInput):
        raise refusal("inputs", "bytes, text or ExecInput messages", piece)
    return piece
