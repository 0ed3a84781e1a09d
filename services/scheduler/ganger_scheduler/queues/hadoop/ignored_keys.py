"""Saying why a key of a capacity-scheduler.xml had no effect."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ganger.system.spelling import likely, suggestion
from ganger_scheduler.queues.hadoop.properties import MONITOR, PREFIX
from ganger_scheduler.queues.hadoop.values import Keys
from ganger_scheduler.queues.model import ROOT, QueueConfig

MAX_EXPLAINED = 200

LEAF_KEYS = (
    "acl_application_max_priority",
    "default-application-priority",
    "maximum-am-resource-percent",
    "maximum-applications",
    "minimum-user-limit-percent",
    "ordering-policy.fair.enable-size-based-weight",
    "user-limit-factor",
)
QUEUE_KEYS = (
    *LEAF_KEYS,
    "accessible-node-labels",
    "acl_administer_queue",
    "acl_submit_applications",
    "allow-zero-capacity-sum",
    "capacity",
    "default-application-lifetime",
    "default-node-label-expression",
    "disable_preemption",
    "intra-queue-preemption.disable_preemption",
    "max-parallel-apps",
    "maximum-allocation",
    "maximum-allocation-mb",
    "maximum-allocation-vcores",
    "maximum-application-lifetime",
    "maximum-application-priority",
    "maximum-capacity",
    "minimum-run-time",
    "ordering-policy",
    "priority",
    "queues",
    "state",
)
CLUSTER_KEYS = (
    "global-queue-max-application",
    "lazy-preemption-enabled",
    "max-parallel-apps",
    "maximum-am-resource-percent",
    "maximum-applications",
    "minimum-user-limit-percent",
    "non-exclusive-node-labels",
    "queue-mappings",
    "queue-mappings-override.enable",
    "resource-calculator",
    "user-limit-factor",
    "user.max-parallel-apps",
)
YARN_KEYS = (
    "yarn.acl.enable",
    "yarn.cluster.max-application-priority",
    "yarn.resourcemanager.scheduler.monitor.enable",
    "yarn.scheduler.maximum-allocation-mb",
    "yarn.scheduler.maximum-allocation-vcores",
    f"{MONITOR}intra-queue-preemption.enabled",
    f"{MONITOR}intra-queue-preemption.preemption-order-policy",
    f"{MONITOR}max_wait_before_kill",
    f"{MONITOR}observe_only",
)
_NO_EFFECT = {
    r"locality-(additional-)?delay|locality-full-reset": "placement never waits for locality",
    r"per-node-heartbeat|schedule-asynchronously|multi-node|reservations-continue": (
        "work is placed on all nodes at once, not heartbeat by heartbeat"
    ),
    r"auto-create-child-queue|auto-queue-creation|leaf-queue-template": (
        "queues are not created automatically"
    ),
    r"\.reserva(ble|tion-)|acl_\w+_reservations": "there are no advance reservations",
    r"mapping-rule-|priority-mappings": "only queue-mappings maps jobs",
    r"monitoring_interval|total_preemption_per_round|max_ignored_over_capacity|natural_termination"
    r"|select_based_on_reserved|balance-queue|minimum-threshold|max-allowable-limit"
    r"|monitor\.policies|underutilized-preemption": (
        "preemption takes just what waiting work needs, when it needs it"
    ),
    r"minimum-allocation": "requests are not rounded up",
    r"accessible-node-labels\.[^.]+\.maximum-am-resource-percent": (
        "a queue has one such limit for all partitions"
    ),
    r"fail-fast|legacy-queue-mode|user-metrics|unfunded\.capacity": "there is no such feature",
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
