"""What the keys of a capacity-scheduler.xml mean, YARN's defaults included."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ganger.units import format_amount, parse_amount, parse_duration, resource_name
from ganger_scheduler.policies import JOB_ORDERINGS
from ganger_scheduler.queues.draft import Draft, QueueDraft, ShareDraft, invalid
from ganger_scheduler.queues.hadoop.ignored_keys import explain_unread
from ganger_scheduler.queues.hadoop.properties import MONITOR
from ganger_scheduler.queues.hadoop.rules import acl_warnings, check_modes, limit_jobs
from ganger_scheduler.queues.hadoop.values import (
    Keys,
    parse_default_maximum,
    parse_limit,
    parse_mappings,
    parse_priority_rules,
)
from ganger_scheduler.queues.model import (
    ROOT,
    Amounts,
    Calculator,
    IntraQueueOrder,
    Preemption,
    QueueConfig,
    QueueOrder,
    Share,
)
from ganger_scheduler.queues.resolve import resolve
from ganger_scheduler.queues.values import (
    EVERYBODY,
    make_labels,
    one_of,
    parse_amounts,
    parse_capacity,
    parse_integer,
    parse_maximum,
    parse_number,
    parse_priority,
    split,
)

DEFAULT_MAX_JOBS = 10_000

_LABEL_KEY = re.compile(r"(.+?)\.accessible-node-labels\.([^.]+)\.(?:maximum-)?capacity")
_WEIGHT_KEY = re.compile(r"(.+?)\.user-settings\.(.+)\.weight")
_PARALLEL_KEY = re.compile(r"user\.(.+)\.max-parallel-apps")
_ALLOCATION_KEY = re.compile(r"yarn\.resource-types\.(.+)\.maximum-allocation")

_stopped = one_of({"RUNNING": False, "STOPPED": True})
_calculator = one_of(
    {
        "DominantResourceCalculator": Calculator.DOMINANT,
        "DefaultResourceCalculator": Calculator.MEMORY,
    }
)
_QUEUE_ORDERS = {order.value: order for order in QueueOrder}
_JOB_ORDERS = {word: word for word in JOB_ORDERINGS}
_JOB_ORDER_ALIASES = {
    "fifoorderingpolicy": "fifo",
    "fifo-with-partitions": "fifo",
    "fifo-for-pending-apps": "fifo",
    "fairorderingpolicy": "fair",
}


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
        warnings=(*warnings, *acl_warnings(config, keys)),
    )


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


class _Translator:
    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.labels: dict[str, set[str]] = defaultdict(set)
        self.weighted_users: dict[str, list[str]] = defaultdict(list)
        for key in keys.short_keys:
            if match := _LABEL_KEY.fullmatch(key):
                self.labels[match[1]].add(match[2])
            elif match := _WEIGHT_KEY.fullmatch(key):
                self.weighted_users[match[1]].append(match[2])
        self.top_priority = keys.get("yarn.cluster.max-application-priority", parse_priority)
        self.top_allocation = self._cluster_allocation()

    def translate(self, preemption: Preemption) -> Draft:
        draft = Draft(settings=self._cluster(preemption))
        waiting = [ROOT]
        while waiting:
            path = waiting.pop()
            queue = draft.add(path, self.keys.get(f"{path}.queues", split) or [])
            waiting += reversed(queue.children)
            queue.shares = self._root_shares() if path == ROOT else self._shares(path)
            queue.settings = self._any_queue(path) | self._ordering(queue)
            if path == ROOT:
                self._finish_root(queue.settings)
            elif not queue.children:
                queue.settings |= self._leaf(path)
        for queue, _ in draft.void_submit_lists():
            del queue.settings["submitters"]  # The YAML form refuses a list that has no effect.
        draft.settings["stated"] = dict.fromkeys(self._stopped_outside(draft), True)
        return draft

    def _stopped_outside(self, draft: Draft) -> Iterator[str]:
        """A queue that is taken out of the tree may be stopped by the same file."""
        for key in self.keys.short_keys:
            path, _, setting = key.rpartition(".")
            if setting == "state" and path.startswith(f"{ROOT}.") and path not in draft.queues:
                self.keys.warnings.append(f"{key} is set, but queue {path} is not in the tree")
                if self.keys.get(key, str.upper) == "STOPPED":
                    yield path

    def _cluster(self, preemption: Preemption) -> dict[str, Any]:
        keys = self.keys
        max_jobs = keys.get("maximum-applications", parse_integer)
        users = [match[1] for key in keys.short_keys if (match := _PARALLEL_KEY.fullmatch(key))]
        return _given(
            calculator=keys.get("resource-calculator", _calculator),
            preemption=replace(preemption, **self._preemption()),
            non_exclusive=frozenset(keys.get("non-exclusive-node-labels", split) or ()),
            acls_enabled=keys.flag("yarn.acl.enable"),
            mappings=keys.get("queue-mappings", parse_mappings),
            mappings_override=keys.flag("queue-mappings-override.enable"),
            max_jobs=DEFAULT_MAX_JOBS if max_jobs is None else max_jobs if max_jobs >= 0 else None,
            max_parallel_jobs_per_user=keys.get("user.max-parallel-apps", parse_limit),
            max_parallel_jobs_by_user={
                user: keys.get(f"user.{user}.max-parallel-apps", parse_limit) for user in users
            },
        )

    def _preemption(self) -> dict[str, Any]:
        keys = self.keys
        milliseconds = keys.get(f"{MONITOR}max_wait_before_kill", parse_limit)
        return _given(
            enabled=keys.flag("yarn.resourcemanager.scheduler.monitor.enable"),
            grace=None if milliseconds is None else milliseconds / 1000,
            intra_queue=keys.flag(f"{MONITOR}intra-queue-preemption.enabled"),
            intra_queue_order=keys.get(
                f"{MONITOR}intra-queue-preemption.preemption-order-policy",
                one_of({order.value: order for order in IntraQueueOrder}),
            ),
            lazy=keys.flag("lazy-preemption-enabled"),
            observe_only=keys.flag(f"{MONITOR}observe_only"),
        )

    def _allocation(self, stem: str) -> dict[str, float]:
        found = _given(
            memory=self.keys.get(f"{stem}-mb", parse_limit),
            vcores=self.keys.get(f"{stem}-vcores", parse_limit),
        )
        return {name: float(amount) for name, amount in found.items()}

    def _cluster_allocation(self) -> Amounts:
        allocation = self._allocation("yarn.scheduler.maximum-allocation")
        for match in filter(None, map(_ALLOCATION_KEY.fullmatch, self.keys.other_keys)):
            name = resource_name(match[1])
            amount = self.keys.get(match[0], partial(parse_amount, name))
            allocation |= _given(**{name: amount})
        return allocation

    def _root_shares(self) -> dict[str, ShareDraft]:
        """The root has all of every partition, whatever its keys say."""
        for label in ("", *self.labels[ROOT]):
            stem = f"{ROOT}.accessible-node-labels.{label}" if label else ROOT
            for key in (f"{stem}.capacity", f"{stem}.maximum-capacity"):
                value = self.keys.get(key, str)
                if value and not re.fullmatch(r"(100|-1)(\.0*)?|1(\.0*)?w", value):
                    self.keys.warnings.append(f"{key} has no effect: the root always has 100%")
        return {label: ShareDraft() for label in self.labels[ROOT]}

    def _shares(self, path: str) -> dict[str, ShareDraft]:
        shares = {}
        for label in ("", *sorted(self.labels[path])):
            stem = f"{path}.accessible-node-labels.{label}" if label else path
            capacity = self.keys.get(f"{stem}.capacity", parse_capacity)
            parse = parse_maximum if label else parse_default_maximum
            maximum = self.keys.get(f"{stem}.maximum-capacity", parse)
            shares[label] = ShareDraft(0.0 if capacity is None else capacity, maximum)
        return shares

    def _any_queue(self, path: str) -> dict[str, Any]:
        keys = self.keys
        labels = keys.text(f"{path}.accessible-node-labels")
        default_label = keys.text(f"{path}.default-node-label-expression")
        weights = {
            user: keys.get(f"{path}.user-settings.{user}.weight", parse_number)
            for user in self.weighted_users[path]
        }
        ceiling = keys.get(f"{path}.maximum-application-priority", parse_priority)
        if ceiling is not None and self.top_priority is not None:
            ceiling = min(ceiling, self.top_priority)
        settings = _given(
            labels=None if labels is None or path == ROOT else make_labels(split(labels)),
            default_label=default_label and default_label.strip(),
            stopped=keys.get(f"{path}.state", _stopped),
            submitters=keys.acl(f"{path}.acl_submit_applications"),
            admins=keys.acl(f"{path}.acl_administer_queue"),
            priority=keys.get(f"{path}.priority", parse_priority),
            max_job_priority=ceiling,
            user_weights={u: weight for u, weight in weights.items() if weight is not None} or None,
            max_parallel_jobs=keys.first(
                parse_limit, f"{path}.max-parallel-apps", "max-parallel-apps"
            ),
            max_allocation=self._queue_allocation(path) or None,
            preemption_disabled=keys.flag(f"{path}.disable_preemption"),
            intra_queue_preemption_disabled=keys.flag(
                f"{path}.intra-queue-preemption.disable_preemption"
            ),
            min_run_time=keys.get(f"{path}.minimum-run-time", parse_duration),
        )
        for field, key in (("max_lifetime", "maximum"), ("default_lifetime", "default")):
            seconds = keys.get(f"{path}.{key}-application-lifetime", parse_limit)
            if seconds is not None:
                settings[field] = float(seconds) or None
        return settings

    def _queue_allocation(self, path: str) -> Amounts:
        stem = f"{path}.maximum-allocation"
        allocation = {**self._allocation(stem), **(self.keys.get(stem, parse_amounts) or {})}
        for name, amount in allocation.items():
            if amount > self.top_allocation.get(name, amount):
                raise invalid(
                    f"its maximum allocation ({name}={format_amount(name, amount)}) is above the "
                    f"cluster's ({name}={format_amount(name, self.top_allocation[name])})",
                    path,
                )
        return allocation

    def _finish_root(self, settings: dict[str, Any]) -> None:
        # YARN makes everybody the root's admin by default. That lets them all submit, and so it
        # does here, but it must not hand them each other's jobs and logs.
        if "submitters" not in settings or "admins" not in settings:
            settings["submitters"] = EVERYBODY
        settings.setdefault("max_job_priority", self.top_priority)
        settings["max_allocation"] = {**self.top_allocation, **settings.get("max_allocation", {})}

    def _ordering(self, queue: QueueDraft) -> dict[str, Any]:
        key = f"{queue.path}.ordering-policy"
        word = self.keys.get(key, lambda text: text.rpartition(".")[2].lower()) or ""
        word = _JOB_ORDER_ALIASES.get(word, word)
        if not queue.children and queue.path != ROOT:
            order = _JOB_ORDERS.get(word) or self.keys.get(key, one_of(_JOB_ORDERS))
            return _given(job_order=order)
        if word in _JOB_ORDERS and queue.children:
            rule = f"ordering-policy {word} orders jobs, and a parent has none"
            raise invalid(f"{rule}: remove the key, or move it to the leaves", queue.path)
        return _given(queue_order=self.keys.get(key, one_of(_QUEUE_ORDERS)))

    def _leaf(self, path: str) -> dict[str, Any]:
        keys = self.keys

        def own_or_global(key: str, most: float | None = None) -> float | None:
            value = keys.first(parse_number, f"{path}.{key}", key)
            if value is None or most is None or 0 <= value <= most:
                return value
            keys.warnings.append(f"queue {path}: {key} {value:g} is held within 0 to {most:g}")
            return min(max(value, 0.0), most)

        factor = own_or_global("user-limit-factor")
        return _given(
            minimum_user_limit_percent=own_or_global("minimum-user-limit-percent", 100.0),
            user_limit_factor=1.0 if factor is None else None if factor < 0 else factor,
            max_coordinator_fraction=own_or_global("maximum-am-resource-percent", 1.0),
            size_based_weight=keys.flag(f"{path}.ordering-policy.fair.enable-size-based-weight"),
            default_job_priority=keys.get(f"{path}.default-application-priority", parse_priority),
            priority_rules=keys.get(f"{path}.acl_application_max_priority", parse_priority_rules),
        )
