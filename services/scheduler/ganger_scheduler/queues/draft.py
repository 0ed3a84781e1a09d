"""What a file says, in terms that both forms share, before anything is inherited or checked."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ganger.errors import GangerError, Reason
from ganger_scheduler.queues.terms import ANY, TEMPLATE_NAMES, Part

MAX_QUEUES = 10_000
MAX_DEPTH = 32
MAX_NAME = 255
NAME_RULE = f"a name has 1 to {MAX_NAME} printable characters and no dot"


@dataclass(frozen=True)
class Weight:
    value: float


Capacity = Part | Weight


@dataclass
class ShareDraft:
    capacity: Capacity | None = None
    maximum: Part | None = None


@dataclass
class QueueDraft:
    path: str
    children: list[str] = field(default_factory=list)
    shares: dict[str, ShareDraft] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """The fields of `Queue` that the file sets."""
    templates: list[str] = field(default_factory=list)
    """The paths of those from which it creates children."""

    @property
    def is_leaf(self) -> bool:
        return not self.children and not self.templates


@dataclass
class Draft:
    queues: dict[str, QueueDraft] = field(default_factory=dict)
    """Parents before their children and their templates."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The fields of `QueueConfig` that the file sets."""
    open_partitions: bool = False
    """A queue has a share of every partition that it can access, listed or not."""

    def add(self, path: str, children: list[str], templates: Collection[str] = ()) -> QueueDraft:
        """Add a queue, given the short names of its children and templates."""
        if len(self.queues) + len(children) >= MAX_QUEUES:
            raise invalid(f"there are more than {MAX_QUEUES:,} queues")
        if path.count(".") > MAX_DEPTH:
            raise invalid(f"queues are nested more than {MAX_DEPTH} deep", path)
        seen: set[str] = set()
        for name in children:
            if not is_queue_name(name):
                raise invalid(f"{name[:MAX_NAME]!r} cannot name a queue: {NAME_RULE}", path)
            if templates and name in TEMPLATE_NAMES:
                raise invalid(f"{name} stands for a template here, and cannot name a child", path)
            if name in seen:
                raise invalid(f"its child {name} is listed twice", path)
            seen.add(name)
        self.queues[path] = QueueDraft(path, [f"{path}.{name}" for name in children])
        self.queues[path].templates = [f"{path}.{name}" for name in templates]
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


def is_queue_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME and "." not in name and name.isprintable()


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
