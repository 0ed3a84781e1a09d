"""The revocations that a service knows, and their way to its peers.

The set only grows, so each side of a stream sends all that it has stored, and takes all that it is
sent. What a peer sends back is its confirmation, and mends a database that has lost some.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from ganger.v1.nodes_pb2 import TaskStates, TasksWanted
from ganger.v1.scheduler_pb2 import CapacityUpdate, GrantUpdate
from ganger_common.core.interface import Link, Outbox, Stored, Table

REVOCATIONS = Table("revocations", ("subject", "revoke_time"))
Revocations = Mapping[str, float]
"""When each subject was last revoked. See `Revocation` in tokens.proto."""
Update = CapacityUpdate | GrantUpdate | TasksWanted | TaskStates


@dataclass(frozen=True)
class Revoked:
    """An effect: these are stored, and their tokens are to be refused."""

    revocations: Revocations


class KnownRevocations:
    """Stores a service's revocations, and exchanges them with its peers."""

    def __init__(self, stored: Stored, out: Outbox) -> None:
        self._out = out
        self.times: dict[str, float] = {row[0]: row[1] for row in stored.rows(REVOCATIONS)}
        self._links: dict[Link, type[Update]] = {}
        self._confirmed: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def add(self, revocations: Revocations) -> None:
        if not (news := later(revocations, self.times)):
            return
        self.times |= news
        for row in news.items():
            self._out.put(REVOCATIONS, *row)
        for link, kind in self._links.items():
            _append(self._out.changes(link, kind), news)
        self._out.effect(Revoked(news))

    def share(self, link: Link, snapshot: Update) -> None:
        """Put all of them in the snapshot for a service, and send it the later ones."""
        _append(snapshot, self.times)
        self._links[link] = type(snapshot)

    def received(self, peer: str, update: Update) -> None:
        if update.revocations:
            heard = {each.subject: each.revoke_time for each in update.revocations}
            self._confirmed[peer] |= later(heard, self._confirmed[peer])
            self.add(heard)
            self._out.effect(Confirmed())

    def closed(self, link: Link) -> None:
        self._links.pop(link, None)

    def is_confirmed(self, peer: str, revocations: Revocations) -> bool:
        return not later(revocations, self._confirmed[peer])


class Confirmed:
    """An effect: a peer has said which revocations it has stored."""


def later(revocations: Revocations, known: Revocations) -> dict[str, float]:
    """The `revocations` that are missing from `known`, or later than it says."""
    return {subject: time for subject, time in revocations.items() if time > known.get(subject, -1)}


def _append(update: Update, revocations: Revocations) -> None:
    for subject, revoke_time in revocations.items():
        update.revocations.add(subject=subject, revoke_time=revoke_time)
