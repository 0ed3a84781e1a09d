"""The keys of the YAML form, by where they may stand."""

from dataclasses import dataclass

from ganger_scheduler.queues.kinds import yaml as kinds
from ganger_scheduler.queues.kinds.yaml import Kind
from ganger_scheduler.queues.model import Preemption, Queue, QueueConfig, Tuning
from ganger_scheduler.queues.settings import Scope, settings_of
from ganger_scheduler.queues.terms import LEAF_TEMPLATE, PARENT_TEMPLATE


@dataclass(frozen=True)
class Key:
    field: str
    """Of the model."""
    kind: Kind


def _keys(model: type, *scopes: Scope) -> dict[str, Key]:
    return {s.key: Key(field, s.kind) for field, s in settings_of(model, *scopes).items()}


CLUSTER_KEYS = _keys(QueueConfig)
PREEMPTION_KEYS = _keys(Preemption)
TUNING_KEYS = _keys(Tuning)
QUEUE_KEYS = _keys(Queue, Scope.ALL)
CHILD_KEYS = _keys(Queue, Scope.CHILD)
PARENT_KEYS = _keys(Queue, Scope.PARENT)
CREATOR_KEYS = _keys(Queue, Scope.CREATOR)
LEAF_KEYS = _keys(Queue, Scope.LEAF)
SHARE_KEYS = {
    "capacity": Key("capacity", kinds.CAPACITY),
    "weight": Key("capacity", kinds.WEIGHT),
    "maximum": Key("maximum", kinds.MAXIMUM),
}

TEMPLATES = {"leaf_template": LEAF_TEMPLATE, "parent_template": PARENT_TEMPLATE}
"""The name under which each of these keys puts a template in the tree."""

_ANYWHERE = {"queues", "partitions", *TEMPLATES, *_keys(Queue).keys() - CHILD_KEYS.keys()}
AT_TOP = {*_ANYWHERE, *CLUSTER_KEYS, "preemption", "tuning", "open_partitions"}
IN_QUEUE = {*_ANYWHERE, *SHARE_KEYS, *CHILD_KEYS}
