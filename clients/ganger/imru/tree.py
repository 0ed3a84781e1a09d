"""The tree of tasks, and the reduction that flows up it.

A task's rank is its place in a binary heap: the update task is 0, and mapper `i` is `i + 1`.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

from ganger.imru import pickling
from ganger.imru.chunks import ArrayChunks, pipelined
from ganger.imru.codecs import PickleCodec, encode
from ganger.imru.model import Job, TaskInfo
from ganger.imru.pickling import Buffer

UPDATE = 0


def parent_of(rank: int) -> int:
    return (rank - 1) // 2


def children_of(rank: int, mappers: int) -> range:
    return range(2 * rank + 1, min(2 * rank + 2, mappers) + 1)


def task_name(rank: int) -> str:
    """The replica's name, without the job's."""
    return f"mapper-{rank - 1}" if rank else "update-0"


def task_info(rank: int, mappers: int, attempt: int) -> TaskInfo:
    return TaskInfo(rank - 1 if rank else None, mappers, attempt)


class Tag(IntEnum):
    WHOLE = 0
    LAYOUT = 1
    PIECE = 2
    END = 3
    SAVE = 4
    """On the way down, an input after which the mappers save their states. On the way up, those."""


class Edge(Protocol):
    """Between a task and its parent."""

    def send(self, tag: int, parts: Sequence[Buffer]) -> None: ...

    def receive(self) -> tuple[int, list[memoryview]]: ...


@dataclass
class _Pieces:
    """An output whose pieces are made, received or reduced only as they are asked for."""

    layout: Any
    pieces: Iterable[Any]


class Reducer:
    """Folds in a fixed order, so that floating-point results are the same on every runtime."""

    def __init__(self, job: Job[Any, Any, Any]) -> None:
        self._reduce = job.reduce
        self._codec = job.output_codec
        # A codec of the user's own may not expect to be given pieces.
        unasked = job.chunks is None and isinstance(job.output_codec, PickleCodec)
        known = pipelined(job.reduce) if unasked else None
        self._chunks = ArrayChunks() if known else job.chunks
        self._reduce_pieces = known or job.reduce

    def pass_up(self, output: Any, children: Sequence[Edge], parent: Edge) -> None:
        """Send the parent a mapper's output, reduced with its children's."""
        total = self._fold(children, self._split(output))
        if not isinstance(total, _Pieces):
            parent.send(Tag.WHOLE, encode(self._codec, total))
            return
        parent.send(Tag.LAYOUT, pickling.dumps(total.layout))
        for piece in total.pieces:
            parent.send(Tag.PIECE, encode(self._codec, piece))
        parent.send(Tag.END, ())

    def gather(self, children: Sequence[Edge]) -> Any:
        """The reduction of every mapper's output, at the root."""
        return self._whole(self._fold(children))

    def _fold(self, children: Sequence[Edge], *own: Any) -> Any:
        if not children:
            return own[0]
        # What was received comes first: the function may change it, but not the mapper's own.
        total = self._receive(children[0])
        for child in children[1:]:
            total = self._combine(total, self._receive(child))
        return functools.reduce(self._combine, own, total)

    def _combine(self, left: Any, right: Any) -> Any:
        if isinstance(left, _Pieces) and isinstance(right, _Pieces) and left.layout == right.layout:
            pairs = zip(left.pieces, right.pieces, strict=True)
            return _Pieces(left.layout, itertools.starmap(self._reduce_pieces, pairs))
        return self._reduce(self._whole(left), self._whole(right))

    def _split(self, output: Any) -> Any:
        split = self._chunks.split(output) if self._chunks else None
        return output if split is None else _Pieces(*split)

    def _whole(self, output: Any) -> Any:
        if not (self._chunks and isinstance(output, _Pieces)):
            return output
        pieces = iter(output.pieces)
        whole = self._chunks.join(output.layout, pieces)
        # The loop also reads the end marker, if `join` stopped at the last piece.
        for _ in pieces:
            raise ValueError(f"{type(self._chunks).__name__}.join left pieces unread")
        return whole

    def _receive(self, child: Edge) -> Any:
        tag, parts = child.receive()
        if tag == Tag.WHOLE:
            return self._codec.decode(parts)
        return _Pieces(pickling.loads(parts), self._receive_pieces(child))

    def _receive_pieces(self, child: Edge) -> Iterator[Any]:
        while (frame := child.receive())[0] == Tag.PIECE:
            yield self._codec.decode(frame[1])
