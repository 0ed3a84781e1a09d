"""Map outputs in pieces, so that every level of the tree reduces at the same time."""

import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ganger.imru.buffers import PIECE_BYTES, allocate
from ganger.imru.pickling import is_numeric_array
from ganger.values import arguments

T = TypeVar("T")


class Chunker(Protocol[T]):
    """For outputs that give the same reduced piece by piece as reduced whole."""

    def split(self, value: T, /) -> tuple[Any, Iterable[T]] | None:
        """A layout and the pieces, or None to send this value whole.

        Outputs with equal layouts are reduced in pieces; others are joined again first.
        """
        ...

    def join(self, layout: Any, pieces: Iterator[T], /) -> T: ...


@dataclass(frozen=True)
class ArrayChunks:
    """Splits a NumPy array into flat pieces, for a reduce that works element by element."""

    elements: int | None = None
    """In each piece. By default, 1 MiB of them."""

    def __post_init__(self) -> None:
        elements = arguments.optional(
            arguments.whole, "elements", self.elements, least=1, most=2**63
        )
        object.__setattr__(self, "elements", elements)

    def split(self, value: Any, /) -> tuple[Any, Iterable[Any]] | None:
        if not is_numeric_array(value):
            return None
        step = self.elements or PIECE_BYTES // value.itemsize
        if value.size <= step:
            return None
        flat = value.reshape(-1)
        return (value.shape, step), (flat[at : at + step] for at in range(0, flat.size, step))

    def join(self, layout: Any, pieces: Iterator[Any], /) -> Any:
        import numpy

        shape, step = layout
        first = next(pieces)
        if first.dtype.hasobject:
            return numpy.concatenate([first, *pieces]).reshape(shape)
        whole = numpy.frombuffer(allocate(math.prod(shape) * first.itemsize), first.dtype)
        whole[:step] = first
        for number, piece in enumerate(pieces, 1):
            whole[number * step : (number + 1) * step] = piece
        return whole.reshape(shape)


def pipelined(reduce: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any] | None:
    """If a function is known to work element by element: its like for pieces of arrays."""
    ufuncs = getattr(sys.modules.get("numpy"), "ufunc", ())
    is_ufunc = isinstance(reduce, ufuncs) and getattr(reduce, "signature", None) is None
    if reduce in (operator.iadd, operator.imul):
        return reduce
    if not (is_ufunc or reduce in (operator.add, operator.mul)):
        return None

    def in_place(left: Any, right: Any) -> Any:
        import numpy

        ufunc: Any = reduce if is_ufunc else numpy.add if reduce is operator.add else numpy.multiply
        fits = left.flags.writeable and ufunc(left[:0], right[:0]).dtype == left.dtype
        return ufunc(left, right, out=left if fits else None)

    return in_place
