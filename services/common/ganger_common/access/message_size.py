"""How much memory a message will take, judged from its bytes before they are parsed.

Two bytes can stand for an empty item that takes two hundred, so size alone bounds nothing.
"""

from functools import cache

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_FILE_BYTES

MAX_FIELDS = 200_000
"""Of one message. An update with more goes in parts."""
MAX_ITEM_BYTES = MAX_FILE_BYTES + 2**16
"""Of a file, a task or any other item of a message. A check would copy it several times."""
_SMALL_BYTES = 512
_FIELD_BYTES, _MESSAGE_BYTES = 24, 192
_VARINT, _LENGTH, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_TEXTS = (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES)


def weight_of(data: bytes, kind: Descriptor) -> int:
    """In bytes. Refuses what is past a limit, or is no message at all."""
    if len(data) <= _SMALL_BYTES:
        return len(data) * _MESSAGE_BYTES // 2
    count = _Count(data)
    try:
        count.add(0, len(data), kind)
    except (IndexError, KeyError):
        raise malformed(kind) from None
    return len(data) + count.fields * _FIELD_BYTES + count.messages * _MESSAGE_BYTES


def malformed(kind: Descriptor) -> GangerError:
    return GangerError(Reason.INVALID_ARGUMENT, f"the message is not a {kind.name}")


class _Count:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.fields = self.messages = 0

    def add(self, position: int, end: int, kind: Descriptor) -> None:
        data, (inner, packed) = self._data, _layout(kind)
        while position < end:
            tag, position = _varint(data, position)
            if tag & 7 == _LENGTH:
                length, position = _varint(data, position)
                if length > MAX_ITEM_BYTES:
                    what = f"{kind.name}.{kind.fields_by_number[tag >> 3].name}"
                    raise _too_large(f"an item of {what} is larger", f"{MAX_FILE_BYTES:,} bytes")
                if (child := inner.get(tag >> 3)) is not None:
                    self.messages += 1
                    self.add(position, position + length, child)
                elif tag >> 3 in packed:
                    self.fields += length // 3  # Most of them are ids, of a few bytes each.
                position += length
            elif tag & 7 == _VARINT:
                position = _varint(data, position)[1]
            else:
                position += _FIXED_BYTES[tag & 7]
            self.fields += 1
            if self.fields > MAX_FIELDS:
                raise _too_large("a message has more", f"{MAX_FIELDS:,} fields")


def _too_large(what: str, limit: str) -> GangerError:
    return GangerError(Reason.TOO_LARGE, f"{what} than the limit of {limit}")


@cache
def _layout(kind: Descriptor) -> tuple[dict[int, Descriptor], set[int]]:
    """By number: the fields that are messages, and those that are lists of numbers."""
    inner = {field.number: field.message_type for field in kind.fields if field.message_type}
    lists = (field for field in kind.fields if field.is_repeated and field.type not in _TEXTS)
    return inner, {field.number for field in lists} - inner.keys()


def _varint(data: bytes, position: int) -> tuple[int, int]:
    if (value := data[position]) < 0x80:
        return value, position + 1
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise IndexError
