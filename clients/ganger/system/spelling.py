"""Guessing what a misspelt name was meant to be."""

import difflib
from collections.abc import Iterable
from itertools import islice

# Bounds on the time that one guess takes.
_LONGEST = 200
_MOST_CHOICES = 500


def likely(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    by_lower = {choice.lower(): choice for choice in islice(choices, _MOST_CHOICES)}
    close = difflib.get_close_matches(word[:_LONGEST].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a sentence that offers the nearest choice, or nothing if none is near."""
    guess = likely(word, choices)
    return f"; did you mean {guess}?" if guess else ""
