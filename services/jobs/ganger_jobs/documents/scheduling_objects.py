"""Other schedulers' objects that are submitted beside a job, and tell its queue or priority."""

from enum import StrEnum

from ganger_jobs.documents.fields import Fields


class ObjectKind(StrEnum):
    POD_GROUP = "PodGroup"
    LOCAL_QUEUE = "LocalQueue"
    PRIORITY_CLASS = "PriorityClass"
    WORKLOAD_PRIORITY_CLASS = "WorkloadPriorityClass"


_KINDS = {kind.lower(): kind for kind in ObjectKind}
_NAMESPACED = (ObjectKind.POD_GROUP, ObjectKind.LOCAL_QUEUE)
_Key = tuple[ObjectKind, str, str]
"""Kind, namespace (empty for any) and name."""


class SchedulingObjects:
    """One submission's PodGroups, priority classes and LocalQueues. None outlasts it."""

    def __init__(self) -> None:
        self._documents: dict[_Key, Fields] = {}
        self._used: set[_Key] = set()
        self.default_class = ""
        """The name of the PriorityClass with `globalDefault`."""

    def add(self, document: Fields) -> bool:
        """Keep the document if it is of one of the kinds."""
        kind = _KINDS.get(document.word("kind").lower())
        if kind is None:
            return False
        metadata = document.child("metadata")
        name = metadata.word("name")
        key = (kind, metadata.word("namespace") if kind in _NAMESPACED else "", name)
        if (first := self._documents.setdefault(key, document)).data != document.data:
            message = f"another {kind} is named {name!r} too, in {first.notes.source}"
            document.obstacle(message, "metadata.name")
        if kind is ObjectKind.PRIORITY_CLASS and document.flag("globalDefault"):
            self.default_class = name
        return True

    def find(self, kind: ObjectKind, name: str, namespace: str = "") -> Fields | None:
        for key in ((kind, namespace, name), (kind, "", name)):
            if name and key in self._documents:
                self._used.add(key)
                return self._documents[key]
        return None

    def warnings(self) -> list[str]:
        said = [line for document in self._documents.values() for line in document.notes.warnings]
        return list(dict.fromkeys(said)) + [
            f"{document.notes.source}: no job here uses {key[0]} {key[2]!r}, and it is not kept"
            for key, document in self._documents.items()
            if key not in self._used
        ]
