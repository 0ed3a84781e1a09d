"""Pickles that leave large buffers where they are, and send a script's code only once.

cloudpickle sends classes and functions from a script or a notebook by value. Doing that in every
round would be slow, and loading one overwrites the methods of the class that it came from. So
the job's code goes by value once, under tokens, and every later pickle has only the token. A token
starts with its definition's name, by which a later caller's code stands in for it in a checkpoint.
"""

import hashlib
import io
import linecache
import marshal
import pickle
import sys
import uuid
from collections import Counter
from collections.abc import Container, Sequence
from types import CodeType, FunctionType
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle

Buffer: TypeAlias = bytes | bytearray | memoryview

_IN_BAND_BYTES = 4096
_tokens: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_definitions: WeakValueDictionary[str, Any] = WeakValueDictionary()
_by_name: WeakValueDictionary[str, Any] = WeakValueDictionary()
_loaded: list[Any] = []
"""Keeps a task's code alive: a partition or a checkpoint may name what nothing else holds."""


def dumps(value: Any, known: Container[str] = _definitions) -> list[Buffer]:
    """The pickle, then its large buffers, uncopied. `known` has the tokens that the reader has."""
    if is_numeric_array(value) and value.flags.writeable:
        # An array has no code to look for, and looking would take most of the time.
        buffers = _Buffers()
        return [pickle.dumps(value, 5, buffer_callback=buffers.offer), *buffers.large]
    pickler = Pickler(known)
    pickler.dump(value)
    return pickler.parts()


def loads(parts: Sequence[Buffer]) -> Any:
    """Arrays in the value use the memory of `parts`."""
    return pickle.loads(parts[0], buffers=parts[1:])


def dump_code(value: Any) -> tuple[list[Buffer], frozenset[str]]:
    """Pickle a value with all its code. Returns the tokens that `load_code` teaches its process."""
    pickler = Pickler(known=())
    pickler.dump(value)
    met, namesakes = {}, Counter[str]()
    for code in pickler.by_value:
        namesakes[name := f"{code.__module__}.{code.__qualname__}"] += 1
        token = _tokens.get(code) or f"{name}#{namesakes[name]}@{uuid.uuid4().hex}"
        met[token] = code
        _define(token, code)
    pickler.dump((met, {file: linecache.getlines(file) for file in pickler.files}))
    return pickler.parts(), frozenset(met)


def load_code(parts: Sequence[Buffer]) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(parts[0]), buffers=parts[1:])
    value = unpickler.load()
    definitions, sources = unpickler.load()
    for file, lines in sources.items():
        # For tracebacks. With no time of change, an entry is never checked against the disk.
        linecache.cache[file] = (len(lines), None, lines, file)
    for token, code in definitions.items():
        _define(token, code)
        _loaded.append(code)
    return value


def copied(parts: Sequence[Buffer]) -> list[memoryview]:
    """The parts as their receiver would have them."""
    return [memoryview(bytearray(part)) for part in parts]


def digest(parts: Sequence[Buffer]) -> bytes:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.digest()


def is_numeric_array(value: Any) -> bool:
    return _is_array(value) and value.dtype.kind in "biufc"


def _is_array(value: Any) -> bool:
    # A task that has no arrays does not pay for importing NumPy.
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)


class _Buffers:
    """The large buffers that travel beside a pickle."""

    def __init__(self) -> None:
        self.large: list[Buffer] = []
        self._originals: dict[pickle.PickleBuffer, pickle.PickleBuffer] = {}

    def offer(self, buffer: pickle.PickleBuffer) -> bool:
        """Whether the buffer should go in the pickle after all."""
        raw = self._originals.get(buffer, buffer).raw()
        if raw.nbytes > _IN_BAND_BYTES:
            self.large.append(raw)
        return raw.nbytes <= _IN_BAND_BYTES

    def stand_in(self, original: pickle.PickleBuffer) -> pickle.PickleBuffer:
        """Pickle would mark the receiver's copy of read-only memory as read-only too."""
        raw = original.raw()
        buffer = pickle.PickleBuffer(bytearray(raw if raw.nbytes <= _IN_BAND_BYTES else b""))
        self._originals[buffer] = original
        return buffer


def _define(token: str, code: Any) -> None:
    _tokens[code] = token
    _definitions[token] = _by_name[token.partition("@")[0]] = code


def _definition(token: str) -> Any:
    found = _definitions.get(token, _by_name.get(token.partition("@")[0]))
    if found is None:
        name = token.partition("#")[0]
        raise pickle.UnpicklingError(f"the checkpoint needs {name}, which this job does not have")
    return found


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, known: Container[str] = _definitions) -> None:
        self._file = io.BytesIO()
        self._known = known
        self.by_value: list[Any] = []
        self.files: set[str] = set()
        self._buffers = _Buffers()
        super().__init__(self._file, protocol=5, buffer_callback=self._buffers.offer)

    def parts(self) -> list[Buffer]:
        return [self._file.getvalue(), *self._buffers.large]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            # cloudpickle would drop the file's name, and so the lines of a remote traceback.
            self.files.add(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        if _is_array(value) and not value.flags.writeable:
            rebuild, (memory, *layout), *state = value.__reduce_ex__(5)
            if isinstance(memory, pickle.PickleBuffer):
                memory = self._buffers.stand_in(memory)
            return rebuild, (memory, *layout), *state
        if not isinstance(value, type | FunctionType):
            return NotImplemented
        if (token := _tokens.get(value)) and token in self._known:
            return _definition, (token,)
        reduced = super().reducer_override(value)
        # A closure's variables may change, so a checkpoint must have more of it than a token.
        if reduced is not NotImplemented and not getattr(value, "__closure__", None):
            self.by_value.append(value)
        return reduced
