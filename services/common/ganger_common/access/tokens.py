"""Signed tokens. The three services share the key; nobody else holds it."""

import secrets
import time
from functools import lru_cache

import jwt

from ganger.errors import GangerError, Reason
from ganger_common.core.claims import Claims
from ganger_common.identity import PEOPLE, Identity, Role, check_account

DAY = 86400
YEAR = 365 * DAY
LONGEST_LIFETIME = 100 * YEAR
LIFETIMES = {
    Role.USER: YEAR,
    Role.ADMIN: YEAR,
    Role.AGENT: LONGEST_LIFETIME,
    Role.JOIN: DAY,
    Role.METRICS: LONGEST_LIFETIME,
}
"""By default, of each role that an admin can give. An agent's expiry would end accepted jobs."""
_ALGORITHM = "HS256"


def new_claims(identity: Identity, lifetime_seconds: float) -> Claims:
    if identity.role in PEOPLE:
        check_account("user", identity.user)
    now = time.time()
    return Claims(secrets.token_hex(8), identity, now, int(now + lifetime_seconds))


class Tokens:
    """Issues tokens, and signs them with the cluster's key."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        # Checking a signature costs more than the rest of a small call.
        self.read = lru_cache(maxsize=4096)(self._read)

    def issue(self, identity: Identity, lifetime_seconds: float) -> str:
        """A token that no list shows. The nodes service lists those of people and agents."""
        return self.sign(new_claims(identity, lifetime_seconds))

    def for_service(self, name: str) -> str:
        """A service's own token. It lives only in that process, which holds the key anyway."""
        return self.issue(Identity(name, Role.SERVICE), LONGEST_LIFETIME)

    def sign(self, claims: Claims) -> str:
        """The same claims always give the same text."""
        fields = {
            "sub": claims.identity.user,
            "role": claims.identity.role.value,
            "groups": list(claims.identity.groups),
            "scope": claims.identity.scope,
            "iat": claims.issue_time,
            "exp": claims.expire_time,
            "jti": claims.id,
        }
        return jwt.encode(fields, self._key, _ALGORITHM)

    def _read(self, token: str) -> Claims:
        """What a token says, if it was signed here. It may have expired or been revoked."""
        try:
            fields = jwt.decode(
                token, self._key, [_ALGORITHM], options={"verify_exp": False, "verify_iat": False}
            )
            role, groups = Role(fields["role"]), tuple(fields["groups"])
            identity = Identity(fields["sub"], role, groups, fields["scope"])
            return Claims(fields["jti"], identity, fields.get("iat", 0), fields["exp"])
        except (jwt.InvalidTokenError, KeyError, ValueError):
            message = "the token is not valid here: it is damaged, or from another cluster"
            raise GangerError(Reason.BAD_TOKEN, message) from None
