"""An exact copy of an engine, for a dry run. A restored one would first recheck all that waits."""

import io
import pickle
from enum import Enum
from functools import cache
from typing import Any, Generic, TypeVar

from ganger_scheduler.engine.inputs import Demand, Node, Request
from ganger_scheduler.engine.outputs import Grant, Verdict

T = TypeVar("T")
_OBJECTS_PER_BATCH = 200


class EngineClone(Generic[T]):
    """Takes as long to make as the engine is large. Thawing it may be left to a thread.

    Plain pickling would follow tasks, jobs and nodes through each other until the stack ran
    out. So each of the engine's objects is first written blank, and filled in a later batch.
    """

    def __init__(self, original: T) -> None:
        file = io.BytesIO()
        freezer = _Freezer(file)
        freezer.dump(original)
        while batch := freezer.blanks[-_OBJECTS_PER_BATCH:]:
            del freezer.blanks[-_OBJECTS_PER_BATCH:]
            freezer.dump([(blank, blank.__getstate__()) for blank in batch])
        freezer.dump([])
        self._bytes, self._shared = file.getvalue(), freezer.shared

    def thaw(self) -> T:
        thawer = _Thawer(io.BytesIO(self._bytes), self._shared)
        copy: T = thawer.load()
        while batch := thawer.load():
            for blank, state in batch:
                # An object with slots gives them apart from its other attributes.
                for attributes in state if isinstance(state, tuple) else [state]:
                    for name, value in (attributes or {}).items():
                        object.__setattr__(blank, name, value)
        return copy


class _Freezer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.blanks: list[Any] = []
        self.shared: list[Any] = []

    def reducer_override(self, thing: Any) -> Any:
        kind: type = type(thing)
        if _never_changes(kind):
            self.shared.append(thing)
            return _shared, (len(self.shared) - 1,)
        if _is_engine_object(kind):
            self.blanks.append(thing)
            return _blank, (kind,)
        return NotImplemented


class _Thawer(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _shared.__name__):
            return self._shared.__getitem__
        return super().find_class(module, name)


def _shared(index: int) -> Any:
    raise AssertionError("the thawer puts its own look-up in this one's place")


def _blank(kind: type) -> Any:
    return object.__new__(kind)


@cache
def _never_changes(kind: type) -> bool:
    if kind.__module__.startswith("ganger_scheduler.queues") or issubclass(kind, Enum):
        return True
    return kind in (Demand, Request, Node, Grant, Verdict)


@cache
def _is_engine_object(kind: type) -> bool:
    """One that is compared by value must be whole before it is used as a key."""
    hashing: object = kind.__hash__
    return kind.__module__.startswith("ganger_scheduler.engine") and hashing is object.__hash__
