"""Who is calling."""

from dataclasses import dataclass
from enum import StrEnum

from ganger.errors import GangerError, Reason


class Role(StrEnum):
    USER = "user"
    ADMIN = "admin"
    AGENT = "agent"
    """Good for the nodes that its scope matches, and nothing else."""
    JOIN = "join"
    """Good for one thing: to get the agent's token for a node that is nobody's yet."""
    METRICS = "metrics"
    """Good for the Prometheus endpoints, and for no call."""
    TASK = "task"
    """Held by a replica, and good for the one job whose uid is its scope."""
    SERVICE = "service"
    """One of the three services, which acts for users and says for whom."""


PEOPLE = (Role.USER, Role.ADMIN)
SERVICE_OWNER_PREFIX = "ganger:"
"""No Unix account has a colon in its name."""
MAX_ACCOUNT_NAME = 64


def check_account(what: str, name: str) -> None:
    """Refuse a user's or group's name that could pass for a service's, or for two names."""
    if not (0 < len(name) <= MAX_ACCOUNT_NAME and name.isprintable()) or set(name) & set(":/, "):
        raise GangerError(
            Reason.INVALID_ARGUMENT,
            f"{name[:80]!r} is not a {what}'s name: use up to {MAX_ACCOUNT_NAME} characters, "
            "with no space, colon, comma or slash",
        )


@dataclass(frozen=True, slots=True)
class Identity:
    user: str
    role: Role
    groups: tuple[str, ...] = ()
    scope: str = ""

    @property
    def account(self) -> tuple[str, str]:
        """What limits count by: a person, whatever their token; or a node, or a user's tasks."""
        return "" if self.role in PEOPLE else self.role, self.user

    def owner_name(self, owner: str) -> str:
        """The name on the grants and tasks of this caller's `owner`; no other caller has it."""
        prefix = SERVICE_OWNER_PREFIX if self.role is Role.SERVICE else ""
        return f"{prefix}{self.user}/{owner}"
