"""The keys of the YAML form. Reading, writing and the list of changes all follow these tables."""

from dataclasses import dataclass

from ganger_scheduler.policies import JOB_ORDERINGS
from ganger_scheduler.queues.model import Calculator, IntraQueueOrder, QueueOrder
from ganger_scheduler.queues.yaml import values as kinds
from ganger_scheduler.queues.yaml.values import Kind, by_name, choice, optional


@dataclass(frozen=True)
class Key:
    field: str
    """Of the model."""
    kind: Kind


LIMIT = optional(kinds.COUNT)

CLUSTER_KEYS = {
    "calculator": Key("calculator", choice(Calculator)),
    "acls": Key("acls_enabled", kinds.FLAG),
    "mappings": Key("mappings", kinds.MAPPINGS),
    "mappings_override": Key("mappings_override", kinds.FLAG),
    "max_jobs": Key("max_jobs", LIMIT),
    "max_parallel_jobs_per_user": Key("max_parallel_jobs_per_user", LIMIT),
    "max_parallel_jobs_by_user": Key("max_parallel_jobs_by_user", by_name(LIMIT)),
}
PREEMPTION_KEYS = {
    "enabled": Key("enabled", kinds.FLAG),
    "grace": Key("grace", kinds.DURATION),
    "intra_queue": Key("intra_queue", kinds.FLAG),
    "intra_queue_order": Key("intra_queue_order", choice(IntraQueueOrder)),
    "lazy": Key("lazy", kinds.FLAG),
    "observe_only": Key("observe_only", kinds.FLAG),
}
TUNING_KEYS = {
    "starvation_after": Key("starvation_after", kinds.LONG_DURATION),
    "single_task_reclaim_after": Key("single_task_reclaim_after", kinds.LONG_DURATION),
    "reserved_gangs": Key("reserved_gangs", kinds.COUNT),
    "reserved_single_tasks": Key("reserved_single_tasks", kinds.COUNT),
    "unfed_gpu_worth": Key("unfed_gpu_worth", kinds.FRACTION),
}
SHARE_KEYS = {
    "capacity": Key("capacity", kinds.CAPACITY),
    "weight": Key("capacity", kinds.WEIGHT),
    "maximum": Key("maximum", kinds.MAXIMUM),
}
CHILD_KEYS = {
    "access": Key("labels", kinds.LABELS),
}
"""For every queue but the root."""
PARENT_KEYS = {
    "queue_ordering": Key("queue_order", choice(QueueOrder)),
}
QUEUE_KEYS = {
    "state": Key("stopped", kinds.STATE),
    "default_partition": Key("default_label", kinds.NAME),
    "submit": Key("submitters", kinds.ACL),
    "admins": Key("admins", kinds.ACL),
    "queue_priority": Key("priority", kinds.PRIORITY),
    "max_job_priority": Key("max_job_priority", optional(kinds.PRIORITY)),
    "user_weights": Key("user_weights", by_name(kinds.FACTOR)),
    "max_parallel_jobs": Key("max_parallel_jobs", LIMIT),
    "max_allocation": Key("max_allocation", kinds.AMOUNTS),
    "max_lifetime": Key("max_lifetime", kinds.LIFETIME),
    "default_lifetime": Key("default_lifetime", kinds.LIFETIME),
    "preemptible": Key("preemption_disabled", kinds.NEGATED),
    "intra_queue_preemptible": Key("intra_queue_preemption_disabled", kinds.NEGATED),
    "min_run_time": Key("min_run_time", kinds.LONG_DURATION),
}
LEAF_KEYS = {
    "ordering": Key("job_order", choice(JOB_ORDERINGS)),
    "size_based_weight": Key("size_based_weight", kinds.FLAG),
    "default_job_priority": Key("default_job_priority", kinds.PRIORITY),
    "priority_rules": Key("priority_rules", kinds.PRIORITY_RULES),
    "min_user_limit": Key("minimum_user_limit_percent", kinds.USER_FLOOR),
    "user_limit_factor": Key("user_limit_factor", optional(kinds.FACTOR)),
    "max_jobs": Key("max_jobs", LIMIT),
    "max_jobs_per_user": Key("max_jobs_per_user", LIMIT),
    "max_coordinator_share": Key("max_coordinator_fraction", optional(kinds.FRACTION)),
}
"""On a parent, one of these is the default for each leaf below it."""

_ANYWHERE = {"queues", "partitions", *QUEUE_KEYS, *PARENT_KEYS, *LEAF_KEYS}
AT_TOP = {*_ANYWHERE, *CLUSTER_KEYS, "preemption", "tuning", "open_partitions"}
IN_QUEUE = {*_ANYWHERE, *SHARE_KEYS, *CHILD_KEYS}
