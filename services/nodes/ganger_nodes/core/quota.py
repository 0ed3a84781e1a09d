"""How much of the nodes service's memory one user's clients may take."""

from ganger.errors import GangerError, Reason

# For each user and not each owner, since a user can make up any number of owners.
MAX_USER_TASKS = 100_000
MAX_USER_TASK_BYTES = 64 * 2**20


class Quota:
    def __init__(self) -> None:
        self._held: dict[str, tuple[int, int]] = {}

    def count(self, owner: str, tasks: int, size: int) -> None:
        user = _user(owner)
        had_tasks, had_size = self._held.get(user, (0, 0))
        self._held[user] = had_tasks + tasks, had_size + size
        if not had_tasks + tasks:
            del self._held[user]

    def require_room(self, owner: str, size: int) -> None:
        tasks, held = self._held.get(user := _user(owner), (0, 0))
        if tasks >= MAX_USER_TASKS or held + size > MAX_USER_TASK_BYTES:
            limit = f"{MAX_USER_TASKS:,} tasks and {MAX_USER_TASK_BYTES:,} bytes of them"
            message = f"{user} may have {limit} at a time: remove those that have ended"
            raise GangerError(Reason.TOO_LARGE, message)


def _user(owner: str) -> str:
    return owner.partition("/")[0]
