"""Values at, near and past the limits. No text here names a program but `true`."""

import math

from ganger import limits

COUNTS = (16, 32, 63, 64, 100, 128, 253, 256, 512, 1000, 1024, 2000, 4096, 10_000)
SIZES = (limits.MAX_WORD_BYTES, 2**20, 2**21, limits.MAX_TASK_BYTES, limits.MAX_FILE_BYTES)
MAGNITUDES = (
    *(600, 2**16, limits.MAX_SLOTS, 10 * 365 * 86400, 2**31, 2**32),
    *(limits.MAX_SECONDS, limits.MAX_AMOUNT, 2**53, 2**63, 2**64),
)
FRACTIONS = (5e-324, 1e-9, 0.0009, limits.MIN_AMOUNT, 0.3333333, 0.5, 0.9999, 1.5, 1e308)
ODD_TEXTS = (
    *("", " ", "0", "-1", "true", "null", "²", "é😀", "a\0b", "a\nb", "\x1b[2J", "\u202e", "a=b"),
    *("$(", "$(A)$(A)", "{GANGER_TASK_DIR}", "{}", "%s%n", "'; --", "*", ".", "..", "/", "a/../b"),
    *("1e99", "9Ei", "1n", "0.0001", "100%", "999999999999d", "1ms", "root", "root.", "default"),
    *("gpu", "vcores", "memory", "odd-0", "odd-1", "Worker", "Always", "ganger/runtime"),
)


def near(rng, choices):
    return rng.choice(choices) + rng.choice((-1, 0, 0, 1))


def count(rng, most=10_001):
    return min(near(rng, COUNTS), most) if rng.random() < 0.6 else rng.randrange(4)


def text(rng, most=2**24):
    roll = rng.random()
    if roll < 0.4:
        return rng.choice(ODD_TEXTS)
    length = min(near(rng, COUNTS if roll < 0.88 else SIZES), most)
    unit = rng.choice(("a", "a", "a", "9", "😀", "a.", "a/", "a ", "\x01", "$(A)", "\\"))
    return (unit * (length // len(unit.encode()) + 1))[: length // len(unit[0].encode())]


def integer(rng):
    roll = rng.random()
    return rng.randint(-1, 3) if roll < 0.25 else near(rng, COUNTS if roll < 0.55 else MAGNITUDES)


def number(rng):
    roll = rng.random()
    if roll < 0.15:
        return rng.choice((math.nan, math.inf, -math.inf, -0.0, -1e308))
    return rng.choice(FRACTIONS) if roll < 0.4 else float(integer(rng))


def numbered(stem, index):
    """One of many that must differ, and be about as long as the first."""
    return f"{stem[: max(len(stem) - 5, 1)]}{index}"
