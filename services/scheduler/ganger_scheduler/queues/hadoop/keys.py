"""What the keys of a capacity-scheduler.xml mean, YARN's defaults included."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ganger.units import format_amount, parse_amount, resource_name
from ganger_scheduler.queues.draft import Draft, QueueDraft, ShareDraft, Weight, invalid
from ganger_scheduler.queues.hadoop.ignored_keys import QUEUE_KEYS, explain_unread
from ganger_scheduler.queues.hadoop.rules import acl_warnings, check_modes, limit_jobs
from ganger_scheduler.queues.hadoop.templates import (
    TEMPLATE_STEMS,
    Template,
    creation_limits,
    refuse_named_keys,
    templates_of,
)
from ganger_scheduler.queues.kinds.xml import (
    NO_LIMIT,
    Entry,
    Keys,
    memory_and_vcores,
    parse_default_maximum,
)
from ganger_scheduler.queues.model import Preemption, Queue, QueueConfig
from ganger_scheduler.queues.resolve import resolve
from ganger_scheduler.queues.settings import Scope, Setting, scopes_of, settings_of
from ganger_scheduler.queues.terms import (
    ANY,
    LEAF_TEMPLATE,
    ROOT,
    Amounts,
    Share,
)
from ganger_scheduler.queues.values import (
    EVERYBODY,
    parse_capacity,
    parse_maximum,
    parse_priority,
    split,
)

_ALLOCATION_KEY = re.compile(r"yarn\.resource-types\.(.+)\.maximum-allocation")


def read_keys(
    keys: Keys, preemption: Preemption | None = None, non_exclusive: Collection[str] = ()
) -> QueueConfig:
    """Read a configuration. `preemption` holds for whatever the keys leave unsaid about it."""
    draft = _Translator(keys).translate(preemption or Preemption())
    config = resolve(draft)
    check_modes(config, keys)
    config = limit_jobs(config, keys)
    warnings = (*keys.warnings, *explain_unread(keys, config), *config.warnings)
    lenders = config.non_exclusive | frozenset(non_exclusive)
    shares = dict.fromkeys(sorted({*config.root.shares, *lenders}), Share(1.0, 1.0))
    return replace(
        config,
        queues={**config.queues, ROOT: replace(config.root, shares=shares)},
        non_exclusive=lenders,
        warnings=tuple(dict.fromkeys([*warnings, *acl_warnings(config, keys)])),
    )


def read_settings(keys: Keys, path: str, settings: Mapping[str, Setting]) -> dict[str, Any]:
    """The fields of the model that the keys set for a queue, or with no path, for the cluster."""
    found = {}
    for field, setting in settings.items():
        if xml := setting.xml:
            value = xml.read(Entry(keys, path, xml.key, xml.is_global))
            value = xml.yarn_default if value is None else value
            if value is not None:
                found[field] = None if value is NO_LIMIT else value
    return found


class _Translator:
    """Turns the properties of a capacity-scheduler.xml into Ganger's queue settings."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.top_priority = keys.get("yarn.cluster.max-application-priority", parse_priority)
        self.top_allocation = self._cluster_allocation()

    def translate(self, preemption: Preemption) -> Draft:
        draft = Draft(settings=self._cluster(preemption))
        waiting: list[tuple[str, Template | None]] = [(ROOT, None)]
        while waiting:
            waiting += reversed(self._queue(draft, *waiting.pop()))
        for queue, _ in draft.void_submit_lists():
            del queue.settings["submitters"]  # The YAML form refuses a list that has no effect.
        draft.settings["stated"] = dict.fromkeys(self._stopped_outside(draft), True)
        return draft

    def _queue(
        self, draft: Draft, path: str, template: Template | None
    ) -> list[tuple[str, Template | None]]:
        """Add a queue or a template. Returns its children and its own templates."""
        keys = template.keys if template else self.keys
        templates = templates_of(self.keys, path, template)
        listed = None if template else keys.get(f"{path}.queues", split)
        queue = draft.add(path, listed or [], templates)
        queue.shares = self._root_shares() if path == ROOT else _shares(keys, path)
        queue.settings = self._settings(keys, queue)
        if path == ROOT:
            self._finish_root(queue.settings)
        if template and template.is_flexible:
            _finish_flexible(keys, queue, draft.queues[path.rpartition(".")[0]])
        if templates:
            queue.settings |= creation_limits(keys, path, templates)
            if templates[LEAF_TEMPLATE].is_flexible and not template:
                refuse_named_keys(keys, path, set(queue.children), QUEUE_KEYS)
        children: list[tuple[str, Template | None]] = [(child, None) for child in queue.children]
        return [*children, *((f"{path}.{name}", each) for name, each in templates.items())]

    def _stopped_outside(self, draft: Draft) -> Iterator[str]:
        """A queue that is taken out of the tree may be stopped by the same file."""
        for key in self.keys.short_keys:
            path, _, setting = key.rpartition(".")
            is_outside = path.startswith(f"{ROOT}.") and path not in draft.queues
            if setting == "state" and is_outside and not path.endswith(TEMPLATE_STEMS):
                self.keys.warnings.append(f"{key} is set, but queue {path} is not in the tree")
                if self.keys.get(key, str.upper) == "STOPPED":
                    yield path

    def _cluster(self, preemption: Preemption) -> dict[str, Any]:
        keys = self.keys
        return read_settings(keys, "", settings_of(QueueConfig)) | {
            "preemption": replace(preemption, **read_settings(keys, "", settings_of(Preemption))),
            "non_exclusive": frozenset(keys.get("non-exclusive-node-labels", split) or ()),
        }

    def _cluster_allocation(self) -> Amounts:
        allocation = memory_and_vcores(self.keys, "yarn.scheduler.maximum-allocation")
        for match in filter(None, map(_ALLOCATION_KEY.fullmatch, self.keys.other_keys)):
            name = resource_name(match[1])
            if (amount := self.keys.get(match[0], partial(parse_amount, name))) is not None:
                allocation[name] = amount
        return allocation

    def _root_shares(self) -> dict[str, ShareDraft]:
        """The root has all of every partition, whatever its keys say."""
        labels = _labels(self.keys, ROOT)
        for label in ("", *labels):
            stem = _stem(ROOT, label)
            for key in (f"{stem}.capacity", f"{stem}.maximum-capacity"):
                value = self.keys.get(key, str)
                if value and not re.fullmatch(r"(100|-1)(\.0*)?|1(\.0*)?w", value):
                    self.keys.warnings.append(f"{key} has no effect: the root always has 100%")
        return {label: ShareDraft() for label in labels}

    def _settings(self, keys: Keys, queue: QueueDraft) -> dict[str, Any]:
        """A queue's own, held to the cluster's highest priority and largest task."""
        is_leaf = queue.is_leaf and queue.path != ROOT
        scopes = scopes_of(is_leaf=is_leaf, creates=bool(queue.templates))
        settings = read_settings(keys, queue.path, settings_of(Queue, *scopes))
        if "max_job_priority" in settings and self.top_priority is not None:
            settings["max_job_priority"] = min(settings["max_job_priority"], self.top_priority)
        for name, amount in settings.get("max_allocation", {}).items():
            if amount > self.top_allocation.get(name, amount):
                raise invalid(
                    f"its maximum allocation ({name}={format_amount(name, amount)}) is above the "
                    f"cluster's ({name}={format_amount(name, self.top_allocation[name])})",
                    queue.path,
                )
        return settings

    def _finish_root(self, settings: dict[str, Any]) -> None:
        for field in settings_of(Queue, Scope.CHILD):
            settings.pop(field, None)
        # YARN makes everybody the root's admin by default. That lets them all submit, and so it
        # does here, but it must not hand them each other's jobs and logs.
        if "submitters" not in settings or "admins" not in settings:
            settings["submitters"] = EVERYBODY
        settings.setdefault("max_job_priority", self.top_priority)
        settings["max_allocation"] = {**self.top_allocation, **settings.get("max_allocation", {})}


def _labels(keys: Keys, path: str) -> list[str]:
    """The partitions for which a queue has a capacity or a maximum."""
    before = f"{path}.accessible-node-labels."
    found = {*keys.names(before, ".capacity"), *keys.names(before, ".maximum-capacity")}
    return sorted(label for label in found if "." not in label)


def _shares(keys: Keys, path: str) -> dict[str, ShareDraft]:
    shares = {}
    for label in ("", *_labels(keys, path)):
        capacity = keys.get(f"{_stem(path, label)}.capacity", parse_capacity)
        parse = parse_maximum if label else parse_default_maximum
        maximum = keys.get(f"{_stem(path, label)}.maximum-capacity", parse)
        shares[label] = ShareDraft(0.0 if capacity is None else capacity, maximum)
    return shares


def _stem(path: str, label: str) -> str:
    return f"{path}.accessible-node-labels.{label}" if label else path


def _finish_flexible(keys: Keys, template: QueueDraft, parent: QueueDraft) -> None:
    """Unless its template says otherwise, such a queue weighs 1 and one user may fill it."""
    access = template.settings.get("labels", {ANY})
    for label in parent.shares:
        if ANY in access or label in access:
            template.shares.setdefault(label, ShareDraft())
    for label, share in template.shares.items():
        if not keys.get(f"{_stem(template.path, label)}.capacity", str):
            share.capacity = Weight(1.0)
    for field in ("user_limit_factor", "max_coordinator_fraction"):
        xml = settings_of(Queue)[field].xml
        if xml and not keys.get(f"{template.path}.{xml.key}", str):
            template.settings.pop(field, None)
