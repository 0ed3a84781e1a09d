"""A lifecycle as a table of which state may follow which."""

from collections.abc import Collection, Mapping
from typing import Generic, TypeVar

S = TypeVar("S")


class TransitionError(Exception):
    """A fault in Ganger itself, and never in its input."""


class Transitions(Generic[S]):
    def __init__(self, subject: str, following: Mapping[S, Collection[S]]) -> None:
        """A state that `following` leaves out is final."""
        self._subject = subject
        self._following = following

    def allows(self, old: S, new: S) -> bool:
        return new in self._following.get(old, ())

    def checked(self, old: S, new: S) -> S:
        """The new state, if it is the old one or may follow it."""
        if new != old and not self.allows(old, new):
            raise TransitionError(f"{self._subject} cannot go from the state {old} to {new}")
        return new
