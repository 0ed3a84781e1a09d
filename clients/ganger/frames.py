"""Cuts an update into parts that fit in a message, and joins them again. See stream.proto."""

from collections.abc import AsyncIterable, AsyncIterator, Iterator
from typing import Any

from ganger.errors import GangerError, Reason

PART_BYTES = 2**20
PART_ITEMS = 2000
"""Small items fill a part by their number, since a message may have only so many fields."""
MAX_UPDATE_BYTES = 2**30
_WHOLE_BYTES = PART_BYTES // 4


def split(update: Any) -> Iterator[Any]:
    if update.ByteSize() <= _WHOLE_BYTES:
        yield update
        return
    kind = type(update)
    fields = update.ListFields()
    part, size = kind(**{field.name: value for field, value in fields if not field.is_repeated}), 0
    for field, items in fields:
        for item in items if field.is_repeated else ():
            item_size = item.ByteSize() if field.message_type else len(str(item))
            if size and size + item_size > PART_BYTES:
                part.frame.more = True
                yield part
                part, size = kind(), 0
            getattr(part, field.name).append(item)
            size += max(item_size + 4, PART_BYTES // PART_ITEMS)
    yield part


async def joined(parts: AsyncIterable[Any]) -> AsyncIterator[Any]:
    """Whole updates. One that its stream cuts short is dropped."""
    update, size = None, 0
    async for part in parts:
        if update is None and not part.frame.more:
            yield part
            continue
        if (size := size + part.ByteSize()) > MAX_UPDATE_BYTES:
            raise GangerError(Reason.TOO_LARGE, f"an update is over {MAX_UPDATE_BYTES:,} bytes")
        if update is None:
            update = part
            continue
        update.MergeFrom(part)
        if not part.frame.more:
            update.frame.more = False
            yield update
            update, size = None, 0
