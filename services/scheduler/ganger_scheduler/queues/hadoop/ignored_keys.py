"""Saying why a key of a capacity-scheduler.xml had no effect."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ganger.system.spelling import likely, suggestion
from ganger_scheduler.queues.hadoop.templates import LEGACY, TEMPLATE_STEMS
from ganger_scheduler.queues.kinds.mapping_rules import BY_NAME_KEY, FILE_KEY, FORMAT_KEY, JSON_KEY
from ganger_scheduler.queues.kinds.properties import PREFIX
from ganger_scheduler.queues.kinds.xml import FLEXIBLE, Keys
from ganger_scheduler.queues.model import Preemption, Queue, QueueConfig
from ganger_scheduler.queues.settings import Scope, Xml, settings_of
from ganger_scheduler.queues.terms import ROOT

MAX_EXPLAINED = 200


def _declared(model: type, *scopes: Scope) -> list[Xml]:
    found = (setting.xml for setting in settings_of(model, *scopes).values())
    return [xml for xml in found if xml and "NAME" not in xml.key]


_OF_CLUSTER = [xml.key for xml in _declared(QueueConfig) + _declared(Preemption)]

# Beside the settings of the model stand the keys that shape the tree or feed a derived value.
LEAF_KEYS = {xml.key for xml in _declared(Queue, Scope.LEAF)} - {
    xml.key for xml in _declared(Queue, Scope.PARENT)
}
QUEUE_KEYS = (
    *(xml.key for xml in _declared(Queue)),
    "allow-zero-capacity-sum",
    "capacity",
    "maximum-allocation-mb",
    "maximum-allocation-vcores",
    "maximum-capacity",
    "queues",
    f"{FLEXIBLE}.enabled",
    f"{FLEXIBLE}.maximum-queue-depth",
    f"{FLEXIBLE}.queue-auto-removal.enable",
    f"{LEGACY}.enabled",
    f"{LEGACY}.fail-on-exceeding-parent-capacity",
    f"{LEGACY}.management-policy",
    f"{LEGACY}.max-queues",
)
CLUSTER_KEYS = (
    *(key for key in _OF_CLUSTER if not key.startswith("yarn.")),
    *(xml.key for xml in _declared(Queue) if xml.is_global),
    "global-queue-max-application",
    "non-exclusive-node-labels",
    f"{FLEXIBLE}.maximum-queue-depth",
    FORMAT_KEY,
    JSON_KEY,
    FILE_KEY,
)
YARN_KEYS = (
    *(key for key in _OF_CLUSTER if key.startswith("yarn.")),
    BY_NAME_KEY,
    "yarn.cluster.max-application-priority",
    "yarn.scheduler.maximum-allocation-mb",
    "yarn.scheduler.maximum-allocation-vcores",
)
_NO_EFFECT = {
    r"locality-(additional-)?delay|locality-full-reset": "placement never waits for locality",
    r"per-node-heartbeat|schedule-asynchronously|multi-node|reservations-continue": (
        "work is placed on all nodes at once, not heartbeat by heartbeat"
    ),
    r"\.reserva(ble|tion-)|acl_\w+_reservations": "there are no advance reservations",
    r"priority-mappings": "mappings choose a job's queue, and not its priority",
    r"monitoring_interval|total_preemption_per_round|max_ignored_over_capacity|natural_termination"
    r"|select_based_on_reserved|balance-queue|minimum-threshold|max-allowable-limit"
    r"|monitor\.policies|underutilized-preemption": (
        "preemption takes just what waiting work needs, when it needs it"
    ),
    r"minimum-allocation": "requests are not rounded up",
    r"accessible-node-labels\.[^.]+\.maximum-am-resource-percent": (
        "a queue has one such limit for all partitions"
    ),
    r"queue-management\.monitoring": "created queues are managed as jobs come and go",
    r"fail-fast|user-metrics|unfunded\.capacity": "there is no such feature",
}


def explain_unread(keys: Keys, config: QueueConfig) -> Iterator[str]:
    """Warn of each key that nothing read. Those with the same cause share a line."""
    by_cause: dict[str, list[str]] = defaultdict(list)
    unread = keys.unread
    for key in unread[:MAX_EXPLAINED]:
        by_cause[_cause(key, config)].append(key.removeprefix(PREFIX)[:300])
    for cause, names in by_cause.items():
        yield f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} no effect: {cause}"
    if len(unread) > MAX_EXPLAINED:
        yield f"{len(unread) - MAX_EXPLAINED:,} more keys have no effect"


def unknown_key(keys: Keys, config: QueueConfig, *, whole_tree: bool) -> str | None:
    """What is wrong with the first key that nothing read and that YARN is not known to have.

    With `whole_tree` no queue comes or goes later, so a path that is nearly a queue's is misspelt.
    """
    for key in keys.unread[:MAX_EXPLAINED]:
        cause = _cause(key, config)
        if cause.startswith("unknown key") or (whole_tree and ".queues; did you mean" in cause):
            return f"{key.removeprefix(PREFIX)[:300]}: {cause}"
    return None


def _cause(key: str, config: QueueConfig) -> str:
    for pattern, cause in _NO_EFFECT.items():
        if re.search(pattern, key):
            return cause
    short = key.removeprefix(PREFIX)
    if unused := _mapping_cause(short) or (short != key and _creation_cause(short)):
        return unused
    if short == key:
        if key.startswith(f"{ROOT}.") or key in CLUSTER_KEYS:
            return f"the prefix {PREFIX} is missing"
        rest = key.split(".", 3)[-1]
        if likely(key.removesuffix(rest), [PREFIX], cutoff=0.85):
            return f"unknown key; did you mean {PREFIX}{rest}?"
        guess = likely(key, YARN_KEYS, cutoff=0.9)
        return f"unknown key; did you mean {guess}?" if guess else "not a setting of the queues"
    if short.startswith(f"{ROOT}."):
        return _queue_cause(short, config)
    if short in QUEUE_KEYS:
        return f"a queue's key needs its path in front, as in {ROOT}.{short}"
    first, _, rest = short.partition(".")
    if f"{ROOT}.{first}" in config.queues:
        return f"unknown key; did you mean {ROOT}.{short}?"
    if likely(first, [ROOT]):
        return f"unknown key; did you mean {ROOT}.{rest}?"
    return f"unknown key{suggestion(short, CLUSTER_KEYS)}"


def _mapping_cause(key: str) -> str | None:
    if key in ("queue-mappings", BY_NAME_KEY):
        return f"{FORMAT_KEY} is json"
    if key in (JSON_KEY, FILE_KEY):
        return f"{FORMAT_KEY} must be json, and {JSON_KEY} goes before {FILE_KEY}"
    return None


def _creation_cause(key: str) -> str | None:
    for stem in TEMPLATE_STEMS:
        path, found, rest = key.partition(f"{stem}.")
        if found:
            if rest not in QUEUE_KEYS and not rest.startswith(("accessible-", "user-settings.")):
                guess = likely(rest, QUEUE_KEYS)
                return (
                    f"unknown key; did you mean {path}{stem}.{guess}?" if guess else "unknown key"
                )
            mode = FLEXIBLE if FLEXIBLE in stem else LEGACY
            return f"no queue is created that takes it; see {mode}.enabled of its parent"
    for mode in (FLEXIBLE, LEGACY):
        if (rest := "".join(key.partition(mode)[1:])) in QUEUE_KEYS and rest != f"{mode}.enabled":
            return f"it needs a queue with {mode}.enabled"
    return None


def _queue_cause(key: str, config: QueueConfig) -> str:
    path, parts = ROOT, key.split(".")[1:]
    while len(parts) > 1 and f"{path}.{parts[0]}" in config.queues:
        path = f"{path}.{parts.pop(0)}"
    rest = ".".join(parts)
    if rest in LEAF_KEYS:
        return "only a leaf's is read, and it is not inherited"
    if rest in QUEUE_KEYS:
        return "only a parent's is read"
    if rest in ("acl_submit_jobs", "acl_administer_jobs"):
        newer = "acl_submit_applications" if "submit" in rest else "acl_administer_queue"
        return f"YARN dropped this key; did you mean {path}.{newer}?"
    known = list(QUEUE_KEYS)
    if len(parts) > 2:
        label = f"accessible-node-labels.{parts[1]}"
        user = f"user-settings.{'.'.join(parts[1:-1])}"
        known += [f"{label}.capacity", f"{label}.maximum-capacity", f"{user}.weight"]
    guess = likely(rest, known)
    if len(parts) > 1 and (guess is None or not likely(parts[0], [guess.partition(".")[0]])):
        listed = [config.queues[child].name for child in config.queues[path].children]
        return f"{parts[0]} is not listed in {path}.queues{suggestion(parts[0], listed)}"
    return f"unknown key; did you mean {path}.{guess}?" if guess else "unknown key"
