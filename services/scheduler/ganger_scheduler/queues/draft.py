"""What a file says, in terms that both forms share, before anything is inherited or checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ganger.errors import GangerError, Reason
from ganger_scheduler.queues.terms import ANY, Amounts

MAX_QUEUES = 10_000
MAX_DEPTH = 32
MAX_NAME = 255


@dataclass(frozen=True)
class Weight:
    value: float


Capacity = float | Weight | Amounts
"""A float is a fraction of the parent's."""


@dataclass
class ShareDraft:
    capacity: Capacity | None = None
    maximum: float | Amounts | None = None


@dataclass
class QueueDraft:
    path: str
    children: list[str] = field(default_factory=list)
    shares: dict[str, ShareDraft] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """The fields of `Queue` that the file sets."""


@dataclass
class Draft:
    queues: dict[str, QueueDraft] = field(default_factory=dict)
    """Parents before their children."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The fields of `QueueConfig` that the file sets."""
    open_partitions: bool = False
    """A queue has a share of every partition that it can access, listed or not."""

    def add(self, path: str, children: list[str]) -> QueueDraft:
        """Add a queue, given its children's short names."""
        if len(self.queues) + len(children) >= MAX_QUEUES:
            raise invalid(f"there are more than {MAX_QUEUES:,} queues")
        if path.count(".") > MAX_DEPTH:
            raise invalid(f"queues are nested more than {MAX_DEPTH} deep", path)
        seen: set[str] = set()
        for name in children:
            if not name or "." in name or not name.isprintable() or len(name) > MAX_NAME:
                rule = f"a name has 1 to {MAX_NAME} printable characters and no dot"
                raise invalid(f"{name[:MAX_NAME]!r} cannot name a queue: {rule}", path)
            if name in seen:
                raise invalid(f"its child {name} is listed twice", path)
            seen.add(name)
        self.queues[path] = QueueDraft(path, [f"{path}.{name}" for name in children])
        return self.queues[path]

    def void_submit_lists(self) -> Iterator[tuple[QueueDraft, str]]:
        """Each queue that names its submitters, and the path of an ancestor that lets all in."""
        opened_by: dict[str, str] = {}
        for path, queue in self.queues.items():
            listed = queue.settings.get("submitters")
            opens = listed is not None and ANY in listed.users
            if above := opened_by.get(path.rpartition(".")[0]):
                opened_by[path] = above
                if listed is not None and not opens:
                    yield queue, above
            elif opens:
                opened_by[path] = path


def invalid(rule: str, queue: str | None = None) -> GangerError:
    return GangerError(Reason.INVALID_QUEUES, f"queue {queue}: {rule}" if queue else rule)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a place in front of any refusal that is raised inside."""
    try:
        yield
    except GangerError as error:
        # A bad amount or length of time here is a bad configuration.
        reason = Reason.INVALID_QUEUES if error.reason is Reason.INVALID_ARGUMENT else error.reason
        raise GangerError(reason, f"{place}: {error}") from None
