"""An exact copy of an engine, for start estimates and dry runs.

A restored engine is not one: it first goes over all that waits, and may then decide otherwise.
"""

import io
import pickle
from functools import cache
from typing import Any, Generic, TypeVar

from ganger_scheduler.engine.inputs import Demand, Node, Request
from ganger_scheduler.engine.outputs import Grant, Verdict
from ganger_scheduler.engine.resources.shapes import PlacementUnit, Shape
from ganger_scheduler.queues import Queue, QueueConfig

T = TypeVar("T")
_OBJECTS_PER_BATCH = 200
_SHARED = frozenset(
    {Demand, Request, Node, Grant, Verdict, Shape, PlacementUnit, Queue, QueueConfig}
)
"""Types whose objects never change, and so are shared to save time. All others are copied."""


class EngineClone(Generic[T]):
    """Takes as long to make as the engine is large. Thawing it may be left to a thread.

    Plain pickling would follow tasks, jobs and nodes through each other until the stack ran
    out. So each plain object is first written blank, and filled in a later batch.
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
                        setattr(blank, name, value)
        return copy


class _Freezer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.blanks: list[Any] = []
        self.shared: list[Any] = []

    def reducer_override(self, thing: Any) -> Any:
        kind: type = type(thing)
        if kind in _SHARED:
            self.shared.append(thing)
            return _shared, (len(self.shared) - 1,)
        if _is_plain_object(kind):
            self.blanks.append(thing)
            return object.__new__, (kind,)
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


@cache
def _is_plain_object(kind: type) -> bool:
    """Whether it can start blank. One that is compared by value must be whole to be a key."""
    return all(getattr(kind, name) is getattr(object, name) for name in ("__new__", "__hash__"))
