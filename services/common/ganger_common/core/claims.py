"""What a token says. `access/tokens.py` signs and reads its text."""

from dataclasses import dataclass

from ganger_common.core.revocations import Revocations
from ganger_common.identity import PEOPLE, Identity, Role


@dataclass(frozen=True, slots=True)
class Claims:
    id: str
    identity: Identity
    issue_time: float
    expire_time: int

    def revoked_by(self, revocations: Revocations) -> bool:
        if not revocations:
            return False
        who = self.identity
        holder = f"user:{who.user}" if who.role in PEOPLE else ""
        holder = f"node:{who.scope}" if who.role is Role.AGENT else holder
        latest = max(revocations.get(holder, -1), revocations.get(f"role:{who.role}", -1))
        return f"token:{self.id}" in revocations or self.issue_time <= latest
