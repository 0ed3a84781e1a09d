"""The bundled result handler: every result, once, in a file."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ganger.errors import GangerError, Reason
from ganger.imru.codecs import Codec, PickleCodec, encode
from ganger.imru.model import check_object
from ganger.imru.pickling import dumps
from ganger.values import arguments

_NUMBER = struct.Struct("<Q")


class ResultWriter:
    """Writes results to a new file, where the update task runs. `read_results` reads them."""

    def __init__(self, path: arguments.PathName, codec: Codec[Any] | None = None) -> None:
        _check_codec(codec)
        self._path = arguments.path("path", path)
        self._codec = codec
        self._length = 0

    def start(self) -> None:
        if self._path.exists():
            raise FileExistsError(f"{self._path} exists, and results never overwrite a file")

    def __call__(self, result: Any) -> None:
        # The file outlives the job, so it must hold any code that its results need.
        parts = encode(self._codec, result) if self._codec else dumps(result, known=())
        with self._path.open("ab") as file:
            if file.tell() < self._length:
                raise OSError(f"{self._path} has lost results: is it on a shared file system?")
            # The length is checkpointed, so what a lost task wrote after that is written anew.
            file.truncate(self._length)
            file.write(_NUMBER.pack(len(parts)))
            for part in parts:
                file.write(_NUMBER.pack(len(part)))
                file.write(part)
        self._length = self._path.stat().st_size


def read_results(path: arguments.PathName, codec: Codec[Any] | None = None) -> Iterator[Any]:
    """The results in a file that `ResultWriter` wrote. By default they are unpickled."""
    _check_codec(codec)
    return _results(arguments.path("path", path), codec)


def _check_codec(codec: object) -> None:
    if codec is not None:
        check_object("codec", codec, "encode", "decode")


def _results(path: Path, codec: Codec[Any] | None) -> Iterator[Any]:
    with path.open("rb") as file:
        while file.peek(1):
            parts = [_read(file, _number(file)) for _ in range(_number(file))]
            yield (codec or PickleCodec()).decode(parts)


def _number(file: BinaryIO) -> int:
    return int(_NUMBER.unpack(_read(file, _NUMBER.size))[0])


def _read(file: BinaryIO, size: int) -> memoryview:
    if file.tell() + size > os.fstat(file.fileno()).st_size:
        raise GangerError(Reason.INVALID_FILE, f"{file.name}: cut short, or not a file of results")
    return memoryview(bytearray(file.read(size)))
