"""What a check reports, and how long one may take."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import TypeVar

T = TypeVar("T")


class Level(StrEnum):
    OK = auto()
    WARNING = auto()
    """The cluster works, but someone should look."""
    PROBLEM = auto()


class Remedy(Enum):
    """A kind of fix that suits only a user's machine, and that other places word anew."""

    LOOK_ON_THE_HEAD = auto()
    LOG_IN_AGAIN = auto()


@dataclass(frozen=True)
class Finding:
    level: Level
    check: str
    """What was looked at, such as "disk" or "scheduler"."""
    message: str
    fix: str = ""
    out_of_reach: bool = False
    """Whether the finding is that the cluster, or a service of it, does not answer."""
    remedy: Remedy | None = None


def ok(check: str, message: str) -> Finding:
    return Finding(Level.OK, check, message)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding(Level.WARNING, check, message, fix)


def problem(check: str, message: str, fix: str, *, out_of_reach: bool = False) -> Finding:
    return Finding(Level.PROBLEM, check, message, fix, out_of_reach)


async def within(seconds: float, work: Callable[[], T]) -> T:
    """Raises TimeoutError. A dead mount or resolver may hang for good, so it is left behind."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wait_for(asyncio.wrap_future(result), seconds)
