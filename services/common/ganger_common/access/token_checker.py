"""Which tokens are good at this moment, in one service."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ganger.errors import GangerError, Reason
from ganger_common.access.revocation_mark import mark_of
from ganger_common.access.tokens import LIFETIMES, Tokens
from ganger_common.core.claims import Claims
from ganger_common.core.revocations import Revocations

EXPIRED, REVOKED = "expired", "revoked"
"""The details of a refusal."""


class TokenChecker:
    """Admits tokens that are signed, unexpired and not revoked."""

    def __init__(self, tokens: Tokens, mark: int) -> None:
        """`mark` is the cluster's, as this service starts: see `revocation_mark`."""
        self._tokens = tokens
        self._mark = mark
        self._streams: dict[asyncio.Timeout, Claims] = {}
        self._revocations: dict[str, float] = {}
        self.is_behind = mark > 0
        """Whether the service lacks a revocation from before its start. It then admits only a
        service's or a task's token, which are never revoked."""

    def admit(self, token: str) -> Claims:
        claims = self._tokens.read(token)
        if claims.expire_time <= time.time() or claims.revoked_by(self._revocations):
            raise self._refusal(claims)
        if self.is_behind and claims.identity.role in LIFETIMES:
            raise GangerError(
                Reason.UNREACHABLE,
                "this service has missed a revocation of tokens, and takes no calls until it has "
                "heard of it: all three services must run",
            )
        return claims

    def admit_header(self, authorization: str) -> Claims:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token:
            message = "the call has no token: send the header 'authorization: Bearer TOKEN'"
            raise GangerError(Reason.BAD_TOKEN, message)
        return self.admit(token.strip())

    @asynccontextmanager
    async def while_good(self, claims: Claims) -> AsyncIterator[None]:
        """End a block when its token expires or is revoked."""
        lease = asyncio.timeout(claims.expire_time - time.time())
        try:
            async with lease:
                self._streams[lease] = claims
                yield
        except TimeoutError:
            if not lease.expired():
                raise
            raise self._refusal(claims) from None
        finally:
            self._streams.pop(lease, None)

    def enforce(self, revocations: Revocations) -> None:
        """Refuse the tokens of these too, and end their streams."""
        self._revocations.update(revocations)
        self.is_behind = self.is_behind and mark_of(self._revocations) < self._mark
        for lease, claims in self._streams.items():
            if claims.revoked_by(self._revocations) and not lease.expired():
                lease.reschedule(0)

    def _refusal(self, claims: Claims) -> GangerError:
        revoked = claims.revoked_by(self._revocations)
        fate, detail = ("been revoked", REVOKED) if revoked else ("expired", EXPIRED)
        message = f"the token has {fate}: ask an admin for another"
        return GangerError(Reason.BAD_TOKEN, message, detail)
