"""The tokens that were issued, without their text, and who may have, see or revoke one.

Times here are the wall clock's, as in the tokens themselves.
"""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from ganger.errors import GangerError, Reason, invalid
from ganger.v1 import tokens_pb2 as pb
from ganger_common.core.claims import Claims
from ganger_common.core.interface import Outbox, Row, Stored
from ganger_common.core.revocations import KnownRevocations, Revocations
from ganger_common.identity import PEOPLE, Identity, Role
from ganger_common.paging import page, page_size
from ganger_nodes.core.checks import check_text
from ganger_nodes.core.tables import TOKENS

MAX_TOKENS = 1000
"""In a page, or named in one request."""


class Issued(NamedTuple):
    claims: Claims
    issuer: str
    request: str = ""
    """A digest by which a repeat of the request is known."""

    @classmethod
    def from_row(cls, row: Row) -> Self:
        id_, user, role, groups, scope, issue_time, expire_time, issuer, request = row
        holder = Identity(user, Role(role), tuple(json.loads(groups)), scope)
        return cls(Claims(id_, holder, issue_time, expire_time), issuer, request)

    def row(self) -> Row:
        claims, who = self.claims, self.claims.identity
        holder = (who.user, who.role.value, json.dumps(who.groups), who.scope)
        times = (claims.issue_time, claims.expire_time)
        return (claims.id, *holder, *times, self.issuer, self.request)


class TokenList:
    """A method that may issue a token is handed the new one, since a core can make no id."""

    def __init__(self, stored: Stored, out: Outbox, revocations: KnownRevocations) -> None:
        self._out = out
        self._revocations = revocations
        self._tokens = {row[0]: Issued.from_row(row) for row in stored.rows(TOKENS)}

    def listed(self, now: float) -> list[Issued]:
        """The tokens that have not expired, oldest first."""
        live = (each for each in self._tokens.values() if each.claims.expire_time > now)
        return sorted(live, key=_order)

    def good(self, now: float) -> list[Issued]:
        return [each for each in self.listed(now) if not self._is_revoked(each)]

    def issue(self, new: Issued) -> Issued:
        """The new token, or the one that the same request had before."""
        listed = self.listed(new.claims.issue_time) if new.request else ()
        return next((each for each in listed if each.request == new.request), None) or self._add(
            new
        )

    def standing(self, news: Sequence[Issued], now: float) -> list[Issued]:
        """For each holder, the good token that the same issuer gave it before, or the new one."""
        known = {(each.claims.identity, each.issuer): each for each in self.good(now)}
        return [known.get((new.claims.identity, new.issuer)) or self._add(new) for new in news]

    def join(self, new: Issued, holds: Callable[[str], tuple[bool, bool]]) -> Issued:
        """An agent's token, if its node is nobody else's. `holds` is `Agents.holds`."""
        holder, now = new.claims.identity, new.claims.issue_time
        name = holder.scope
        held = [each for each in self.listed(now) if each.claims.identity == holder]
        good = [each for each in held if not self._is_revoked(each)]
        if own := [each for each in good if each.request == new.request]:
            return own[0]
        # A token that is not listed, or one for many nodes, may hold the name too.
        known, connected = holds(name)
        released = bool(held) or f"node:{name}" in self._revocations.times
        if good or connected or (known and not released):
            raise GangerError(
                Reason.ALREADY_EXISTS,
                f"another host has joined as {name}: give this one a --name, or have an admin "
                f"free the name with `ganger tokens revoke --node {name}`",
            )
        return self._add(new)

    def revoke(
        self, asker: Identity, request: pb.RevokeTokensRequest, now: float
    ) -> tuple[Revocations, list[pb.Token]]:
        """What was revoked, and the listed tokens that it ends."""
        visible = self._visible(asker, now)
        subjects = _subjects(asker, request, visible)
        revocations = dict.fromkeys(subjects, now)
        self._revocations.add(revocations)
        self._out.note("tokens revoked", subjects=subjects, by=asker.user)
        ended = (each for each in visible if each.claims.revoked_by(revocations))
        return revocations, [*map(self.describe, ended)]

    def own(self, claims: Claims) -> pb.Token:
        return self.describe(self._tokens.get(claims.id, Issued(claims, "")))

    def page(
        self, asker: Identity, request: pb.ListTokensRequest, now: float
    ) -> pb.ListTokensResponse:
        seen = {_order(each): each for each in self._visible(asker, now)}
        size = page_size(request.page_size, MAX_TOKENS, MAX_TOKENS)
        keys, token = page([*seen], request.page_token, size)
        tokens = [self.describe(seen[key]) for key in keys]
        return pb.ListTokensResponse(tokens=tokens, next_page_token=token)

    def describe(self, issued: Issued) -> pb.Token:
        claims = issued.claims
        return pb.Token(
            id=claims.id,
            user=claims.identity.user,
            role=claims.identity.role,
            groups=claims.identity.groups,
            issue_time=claims.issue_time,
            expire_time=claims.expire_time,
            issuer=issued.issuer,
            revoked=self._is_revoked(issued),
        )

    def _add(self, new: Issued) -> Issued:
        claims, who = new.claims, new.claims.identity
        for old in [each.claims for each in self._tokens.values()]:
            if old.expire_time <= claims.issue_time:
                del self._tokens[old.id]
                self._out.delete(TOKENS, old.id)
        self._tokens[claims.id] = new
        self._out.put(TOKENS, *new.row())
        self._out.note("token issued", id=claims.id, to=who.user, role=who.role, by=new.issuer)
        return new

    def _is_revoked(self, issued: Issued) -> bool:
        return issued.claims.revoked_by(self._revocations.times)

    def _visible(self, asker: Identity, now: float) -> list[Issued]:
        if asker.role is Role.ADMIN:
            return self.listed(now)
        holders = ((each, each.claims.identity) for each in self.listed(now))
        return [each for each, who in holders if who.role in PEOPLE and who.user == asker.user]


def _order(issued: Issued) -> str:
    return f"{issued.claims.issue_time:020.6f}{issued.claims.id}"


def _subjects(
    asker: Identity, request: pb.RevokeTokensRequest, visible: Sequence[Issued]
) -> list[str]:
    if asker.role is not Role.ADMIN and (request.nodes or set(request.users) - {asker.user}):
        raise GangerError(Reason.FORBIDDEN, f"{asker.user} may revoke only their own tokens")
    if unknown := set(request.ids) - {each.claims.id for each in visible}:
        message = f"there is no token {min(unknown)[:80]!r}; `ganger tokens list` shows the ids"
        raise GangerError(Reason.NOT_FOUND, message)
    named = {"token": request.ids, "user": request.users, "node": request.nodes}
    subjects = [f"{kind}:{name}" for kind, names in named.items() for name in dict.fromkeys(names)]
    if not 0 < len(subjects) <= MAX_TOKENS:
        raise invalid(f"name between one and {MAX_TOKENS:,} tokens, users or nodes")
    for subject in subjects:
        check_text("a name", subject)
    return subjects
