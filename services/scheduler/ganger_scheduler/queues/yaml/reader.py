"""Reading the YAML form."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ganger.system.spelling import suggestion
from ganger_common.documents import load_documents
from ganger_scheduler.queues.draft import Draft, QueueDraft, ShareDraft, invalid, located
from ganger_scheduler.queues.kinds import yaml as kinds
from ganger_scheduler.queues.model import Preemption, QueueConfig, Tuning
from ganger_scheduler.queues.resolve import resolve
from ganger_scheduler.queues.terms import ANY, LEAF_TEMPLATE, PARENT_TEMPLATE, ROOT
from ganger_scheduler.queues.values import EVERYBODY
from ganger_scheduler.queues.yaml.keys import (
    AT_TOP,
    CHILD_KEYS,
    CLUSTER_KEYS,
    CREATOR_KEYS,
    IN_QUEUE,
    LEAF_KEYS,
    PARENT_KEYS,
    PREEMPTION_KEYS,
    QUEUE_KEYS,
    SHARE_KEYS,
    TEMPLATES,
    TUNING_KEYS,
    Key,
)

_UNLIKE_NAMES = {key for key in AT_TOP | IN_QUEUE if "_" in key} | SHARE_KEYS.keys()
"""Keys that are far likelier to be indented wrongly than to name a queue."""
# What people who know YARN will try first.
_OTHER_NAMES = {
    "maximum_capacity": "maximum",
    "max_capacity": "maximum",
    "max": "maximum",
    "guarantee": "capacity",
    "children": "queues",
    "labels": "access",
    "accessible_node_labels": "access",
    "acl_submit_applications": "submit",
    "users": "submit",
    "groups": "submit",
    "submitters": "submit",
    "acl_administer_queue": "admins",
    "disable_preemption": "preemptible",
    "preemption": "preemptible",
    "priority": "queue_priority",
    "ordering_policy": "ordering",
}


def read_yaml(text: str, file_name: str) -> QueueConfig:
    documents = load_documents(text, file_name)
    with located(file_name):
        if len(documents) != 1:
            raise invalid(f"expected one YAML document with `queues:`, and found {len(documents)}")
        if not isinstance(documents[0], dict):
            raise invalid("expected a mapping with `queues:`; the name of an XML file ends in .xml")
        return resolve(_Reader().read(documents[0]))


def _settings(written: Mapping[str, Any], keys: Mapping[str, Key]) -> dict[str, Any]:
    found = {}
    for name, key in keys.items():
        if name in written:
            with located(name):
                found[key.field] = key.kind.read(written[name])
    return found


def _known(value: Any, known: Collection[str]) -> dict[str, Any]:
    """The fields of a mapping. To drop one could leave a queue open, or its jobs preemptible."""
    found = kinds.fields(value)
    for key, each in found.items():
        if key in known and each is not None:
            continue
        if key in known:
            cause = "it has no value; give it one, or remove it"
        elif _OTHER_NAMES.get(key) in known:
            cause = f"unknown key; did you mean {_OTHER_NAMES[key]}?"
        elif key in AT_TOP | IN_QUEUE:
            cause = f"it belongs {'in a queue' if key in IN_QUEUE else 'at the top level'}"
        elif key in PREEMPTION_KEYS or key in TUNING_KEYS:
            section = "tuning" if key in TUNING_KEYS else "preemption"
            cause = f"it belongs under `{section}:`, at the top level"
        else:
            cause = f"unknown key{suggestion(key, sorted(known))}"
        raise invalid(f"{key[:200]}: {cause}")
    return found


def _or_capacity(value: Any) -> Any:
    """A lone value is the capacity, as in `research: 60%`."""
    return {"capacity": value} if isinstance(value, str | int | float) else value


def _preemption(value: Any) -> Preemption:
    if isinstance(value, bool | str):
        return Preemption(enabled=kinds.FLAG.read(value))
    return replace(Preemption(), **_settings(_known(value, PREEMPTION_KEYS), PREEMPTION_KEYS))


def _share(written: Mapping[str, Any]) -> ShareDraft:
    if "capacity" in written and "weight" in written:
        raise invalid("give capacity or weight, not both")
    return ShareDraft(**_settings(written, SHARE_KEYS))


class _Reader:
    """Turns a YAML queue file into Ganger's queue settings."""

    def __init__(self) -> None:
        self.draft = Draft()

    def read(self, document: Any) -> Draft:
        draft, top = self.draft, _known(document, AT_TOP)
        if not top.get("queues") and top.keys().isdisjoint(TEMPLATES):
            raise invalid("`queues:` must list at least one queue")
        draft.settings = _settings(top, CLUSTER_KEYS)
        with located("preemption"):
            draft.settings["preemption"] = _preemption(top.get("preemption"))
        with located("tuning"):
            tuning = _settings(_known(top.get("tuning"), TUNING_KEYS), TUNING_KEYS)
            draft.settings["tuning"] = Tuning(**tuning)
        with located("open_partitions"):
            draft.open_partitions = kinds.FLAG.read(top.get("open_partitions", True))
        self._queue(ROOT, {key: top[key] for key in top.keys() - CLUSTER_KEYS.keys()}, {})
        with located("partitions"):
            self._partitions(kinds.table(top.get("partitions")))
        if void := next(draft.void_submit_lists(), None):
            queue, opened = void
            rule = f"submit: it would keep nobody out, since {opened} lets everybody submit"
            raise invalid(f'{rule}; remove `submit: "*"` there', queue.path)
        self._open_unguarded_queues()
        return draft

    def _partitions(self, partitions: Mapping[str, Any]) -> None:
        lenders = set()
        for label, value in partitions.items():
            with located(_label(label)):
                if not kinds.FLAG.read(_known(value, ["exclusive"]).get("exclusive", True)):
                    lenders.add(label)
            self.draft.queues[ROOT].shares[label] = ShareDraft()
        self.draft.settings["non_exclusive"] = frozenset(lenders)

    def _queue(self, path: str, written: Mapping[str, Any], for_leaves: dict[str, Any]) -> None:
        with located(f"queue {path}"), located("queues"):
            children = _children(written.get("queues"))
        templates = {key: written[key] for key in TEMPLATES if key in written}
        names = [TEMPLATES[key] for key in templates]
        queue = self.draft.add(path, [name for name, _ in children], names)
        with located(f"queue {path}"):
            if path != ROOT:
                self._child_of_another(queue, written)
            for_leaves = for_leaves | _settings(written, LEAF_KEYS)
            queue.settings |= _settings(written, QUEUE_KEYS)
            queue.settings |= for_leaves if queue.is_leaf else _settings(written, PARENT_KEYS)
            queue.settings |= _settings(written, CREATOR_KEYS)
            if not templates and (idle := sorted(written.keys() & CREATOR_KEYS.keys())):
                raise invalid(f"{idle[0]}: it creates no queues; add `leaf_template: {{}}`")
        for name, value in children:
            if name in _UNLIKE_NAMES and not isinstance(value, dict | None):
                rule = f"{name} is indented as a queue: move it, or write `{name}: {{capacity: …}}`"
                raise invalid(rule, path)
            with located(f"queue {path}.{name}"):
                child = _known(_or_capacity(value), IN_QUEUE)
            self._queue(f"{path}.{name}", child, for_leaves)
        for key, value in templates.items():
            with located(f"queue {path}: {key}"):
                template = _template(value, TEMPLATES[key])
            self._queue(f"{path}.{TEMPLATES[key]}", template, for_leaves)

    def _child_of_another(self, queue: QueueDraft, written: Mapping[str, Any]) -> None:
        if not queue.is_leaf and "max_jobs" in written:
            raise invalid("max_jobs is for a leaf, or at the top level for the whole cluster")
        if queue.is_leaf and "queue_ordering" in written:
            raise invalid("queue_ordering: a leaf has no queues to order; did you mean ordering?")
        queue.settings |= _settings(written, CHILD_KEYS)
        queue.shares[""] = _share(written)
        with located("partitions"):
            for label, value in kinds.table(written.get("partitions")).items():
                with located(_label(label)):
                    queue.shares[label] = _share(_known(_or_capacity(value), SHARE_KEYS))

    def _open_unguarded_queues(self) -> None:
        """Let everybody submit to a leaf that has no `submit` list on it or above it."""
        queues = self.draft.queues
        guarded: set[str] = set()
        for path, queue in queues.items():
            if "submitters" in queue.settings or path.rpartition(".")[0] in guarded:
                guarded.add(path)
        leaves = [q for path, q in queues.items() if q.is_leaf and path not in guarded]
        for queue in leaves if guarded else [queues[ROOT]]:
            queue.settings["submitters"] = EVERYBODY


def _template(value: Any, name: str) -> dict[str, Any]:
    if isinstance(value, bool):
        raise invalid("write `{}` for a template that sets nothing, or remove the key")
    template = _known(_or_capacity(value), IN_QUEUE)
    for key in ("queues", *TEMPLATES) if name == LEAF_TEMPLATE else ("queues",):
        if key in template:
            raise invalid(f"{key}: a queue that is created from this template cannot have it")
    if name == PARENT_TEMPLATE and template.keys().isdisjoint(TEMPLATES):
        template["leaf_template"] = {}
    return template


def _children(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, list | str):
        return [(name, None) for name in kinds.names(value)]
    return list(kinds.table(value).items())


def _label(label: str) -> str:
    if label in ("", ANY):
        raise invalid(f"{label!r} cannot name a partition")
    return label
