"""Pages of a list that is held in memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

PAGE_BYTES = 2**21
T = TypeVar("T")


def page_size(asked: int, default: int, most: int) -> int:
    return min(asked or default, most)


def page(names: Sequence[str], token: str, size: int) -> tuple[Sequence[str], str]:
    """One page of sorted names, and the token for the next.

    The token is the last name shown, so a list that changes between pages skips nothing.
    """
    start = bisect_right(names, token) if token else 0
    shown = names[start : start + size]
    return shown, shown[-1] if start + size < len(names) else ""


def fitting(items: Iterable[T], size_of: Callable[[T], int]) -> list[T]:
    """The first items, up to the one that fills a page. A few large ones must not fail a list."""
    taken, room = [], PAGE_BYTES
    for item in items:
        taken.append(item)
        if (room := room - size_of(item)) <= 0:
            break
    return taken
