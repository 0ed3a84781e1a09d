"""What a mapper has changed since it was made, which is its part of a checkpoint.

A mapper mostly holds its partition, which a replacement loads anyway. So each attribute is compared
by the digest of its pickle with what the constructor left, and only those that differ are saved.
"""

import io
import logging
import pickle
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ganger.imru import pickling
from ganger.imru.model import Mapper
from ganger.imru.pickling import Buffer

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_PLAIN = (str, bytes, int, float, type(None))
_SELF = "<self>"
_NO_STATE = b""
"""The digest of a lock, or of a file that is only written."""

_log = logging.getLogger("ganger.imru")


@dataclass
class States:
    """Of some mappers, after one round."""

    by_rank: dict[int, Sequence[Buffer]] = field(default_factory=dict)
    """The changes of each mapper that has any."""
    whole: bool = True
    """False if a mapper has what cannot be saved."""
    seconds: float = 0
    """The most CPU time that one of them took over it."""

    def __or__(self, other: "States") -> "States":
        seconds = max(self.seconds, other.seconds)
        return States(self.by_rank | other.by_rank, self.whole and other.whole, seconds)

    def encode(self) -> list[Buffer]:
        counts = {rank: len(parts) for rank, parts in self.by_rank.items()}
        parts = (part for each in self.by_rank.values() for part in each)
        return [pickle.dumps((counts, self.whole, self.seconds)), *parts]

    @classmethod
    def decode(cls, parts: Sequence[Buffer]) -> "States":
        rest = iter(parts)
        counts, whole, seconds = pickle.loads(next(rest))
        by_rank = {rank: [next(rest) for _ in range(count)] for rank, count in counts.items()}
        return cls({**by_rank}, whole, seconds)


class TrackedMapper:
    """A mapper, and the digests of its first attributes, which show what it has changed."""

    def __init__(self, mapper: Mapper[Any, Any], rank: int) -> None:
        self._mapper = mapper
        self._rank = rank
        self._initial = {name: self._digest(value) for name, value in self._attributes().items()}
        self._is_new = True
        self._has_warned = False

    def map(self, input: Any) -> Any:
        self._is_new = False
        return self._mapper.map(input)

    def save(self) -> States:
        """The parts share the mapper's memory, so send or copy them before the next `map`."""
        began, attributes, changed = time.thread_time(), self._attributes(), {}
        for name, value in attributes.items():
            digest = self._digest(value)
            if digest is None or (digest == _NO_STATE and digest != self._initial.get(name)):
                self._warn(name)
                return States(whole=False, seconds=time.thread_time() - began)
            if digest != self._initial.get(name):
                changed[name] = value
        by_rank: dict[int, Sequence[Buffer]] = {}
        if names := {*changed, *(self._initial.keys() - attributes.keys())}:
            pickler = _StatePickler(self._unchanged(attributes, names))
            pickler.dump(changed)
            by_rank[self._rank] = [pickle.dumps(names), *pickler.parts()]
        return States(by_rank, seconds=time.thread_time() - began)

    def restore(self, parts: Sequence[Buffer] | None) -> bool:
        """Go back, or on, to a saved state. False if only a new mapper could."""
        names, attributes = pickle.loads(parts[0]) if parts else set(), self._attributes()
        for name in () if self._is_new else self._initial.keys() - names:
            digest = self._digest(attributes[name]) if name in attributes else None
            if digest is None or digest != self._initial[name]:
                return False
        saved = (
            _StateUnpickler(parts[1:], self._unchanged(attributes, names)).load() if parts else {}
        )
        for name in attributes.keys() - (self._initial.keys() - names):
            object.__delattr__(self._mapper, name)
        for name, value in saved.items():
            object.__setattr__(self._mapper, name, value)
        self._is_new &= not parts
        return True

    def _attributes(self) -> dict[str, Any]:
        state: Any = object.__getstate__(self._mapper)
        own, slots = state if isinstance(state, tuple) else (state, None)
        found: dict[str, Any] = {**(own or {}), **(slots or {})}
        if (named := getattr(type(self._mapper), "checkpointed", None)) is None:
            return found
        return {name: found[name] for name in found.keys() & _names(named)}

    def _unchanged(self, attributes: Mapping[str, Any], changed: set[str]) -> dict[str, Any]:
        """What a saved attribute may refer to, and must not hold a copy of."""
        kept = {name: value for name, value in attributes.items() if name not in changed}
        return kept | {_SELF: self._mapper}

    def _digest(self, value: Any) -> bytes | None:
        """The value's digest, or None if it may have a state and cannot be pickled."""
        if isinstance(value, _LOCKS) or (isinstance(value, io.IOBase) and not _is_read(value)):
            return _NO_STATE
        try:
            (pickler := _DigestPickler(self._mapper)).dump(value)
        except Exception:
            return None
        return pickling.digest(pickler.parts())

    def _warn(self, name: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%s.%s cannot be pickled, so after a fault the job starts over: list the "
                "attributes that `map` changes in the class, as in checkpointed = ['count'], or []",
                type(self._mapper).__name__,
                name,
            )


def _names(named: Any) -> set[str]:
    return {named} if isinstance(named, str) else set(named)


def _is_read(file: io.IOBase) -> bool:
    return not file.closed and file.readable()


class _DigestPickler(pickling.Pickler):
    """Makes pickles that are never loaded, and only compared within one process."""

    def __init__(self, mapper: object) -> None:
        super().__init__()
        self._mapper = mapper
        self._memmap = getattr(sys.modules.get("numpy"), "memmap", ())

    def reducer_override(self, value: Any) -> Any:
        if value is self._mapper or isinstance(value, CodeType):
            return int, (id(value),)
        if isinstance(value, self._memmap) and value.mode == "r":
            # The file may be far larger than memory.
            return str, (f"{value.__array_interface__}",)
        return super().reducer_override(value)


class _StatePickler(pickling.Pickler):
    def __init__(self, unchanged: Mapping[str, Any]) -> None:
        self._names = {id(v): name for name, v in unchanged.items() if not isinstance(v, _PLAIN)}
        super().__init__()

    def persistent_id(self, value: Any) -> str | None:
        return self._names.get(id(value))


class _StateUnpickler(pickle.Unpickler):
    def __init__(self, parts: Sequence[Buffer], unchanged: Mapping[str, Any]) -> None:
        super().__init__(io.BytesIO(parts[0]), buffers=parts[1:])
        self._unchanged = unchanged

    def persistent_load(self, name: Any) -> Any:
        return self._unchanged[name]
