"""Which tokens are good at this moment, in one service."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ganger.errors import GangerError, Reason
from ganger_common.access.token_store import Ledger
from ganger_common.access.tokens import Claims, Revocations, Tokens


class TokenChecker:
    def __init__(self, tokens: Tokens, ledger: Ledger) -> None:
        self._tokens = tokens
        self._ledger = ledger
        self._streams: dict[asyncio.Timeout, Claims] = {}
        self.revocations = ledger.revocations()

    def admit(self, token: str) -> Claims:
        claims = self._tokens.read(token)
        if claims.expire_time <= time.time() or claims.revoked_by(self.revocations):
            raise self._refusal(claims)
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

    async def revoke(self, revocations: Revocations) -> None:
        """Store these, and then act on them."""
        await asyncio.to_thread(self._ledger.revoke, revocations)
        for subject, revoke_time in revocations.items():
            self.revocations[subject] = max(revoke_time, self.revocations.get(subject, 0))
        for lease, claims in self._streams.items():
            if claims.revoked_by(self.revocations) and not lease.expired():
                lease.reschedule(0)

    def _refusal(self, claims: Claims) -> GangerError:
        fate = "been revoked" if claims.revoked_by(self.revocations) else "expired"
        return GangerError(Reason.BAD_TOKEN, f"the token has {fate}: ask an admin for another")
