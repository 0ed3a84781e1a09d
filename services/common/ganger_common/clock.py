"""The time that cores are given. It reads as the wall clock, but never jumps."""

import time

_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime() -> float:
    """The same in every process of a host. It goes on while the host sleeps."""
    return time.clock_gettime(_STEADY)


_OFFSET = time.time() - uptime()


def now() -> float:
    return uptime() + _OFFSET


def to_uptime(moment: float) -> float:
    return moment - _OFFSET


def to_wall(moment: float) -> float:
    return moment + time.time() - now()
