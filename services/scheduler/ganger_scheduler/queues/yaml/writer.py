"""Writing the YAML form, with only what differs from its defaults."""

from collections.abc import Mapping
from typing import Any

import yaml

from ganger_scheduler.queues.creation import as_written
from ganger_scheduler.queues.kinds import yaml as kinds
from ganger_scheduler.queues.model import Preemption, Queue, QueueConfig, Tuning
from ganger_scheduler.queues.resolve import implied
from ganger_scheduler.queues.terms import ANY, ROOT, Acl, Share, Vector
from ganger_scheduler.queues.values import EVERYBODY
from ganger_scheduler.queues.yaml.keys import (
    CHILD_KEYS,
    CLUSTER_KEYS,
    CREATOR_KEYS,
    LEAF_KEYS,
    PARENT_KEYS,
    PREEMPTION_KEYS,
    QUEUE_KEYS,
    TEMPLATES,
    TUNING_KEYS,
    Key,
)


class _Block(dict[str, Any]):
    """A mapping that is written one key to a line."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    _Block,
    lambda dumper, block: dumper.represent_mapping("tag:yaml.org,2002:map", block, False),
)


def write_yaml(config: QueueConfig) -> str:
    config = as_written(config)
    top = _Block(_differences(config, QueueConfig({}), CLUSTER_KEYS))
    if preemption := _differences(config.preemption, Preemption(), PREEMPTION_KEYS):
        top["preemption"] = _Block(preemption)
    if tuning := _differences(config.tuning, Tuning(), TUNING_KEYS):
        top["tuning"] = _Block(tuning)
    if ANY not in config.root.shares:
        top["open_partitions"] = False
    if labels := sorted(config.root.shares.keys() - {"", ANY}):
        top["partitions"] = _Block(
            {n: {"exclusive": n not in config.non_exclusive} for n in labels}
        )
    top.update(_queue(config, config.root))
    if all(
        q.submitters == (EVERYBODY if q.path == ROOT else Acl())
        for q in config.queues_and_templates.values()
    ):
        del top["submit"]
    return yaml.dump(
        top, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100
    )


def _differences(value: object, default: object, keys: Mapping[str, Key]) -> dict[str, Any]:
    return {
        name: key.kind.write(getattr(value, key.field))
        for name, key in keys.items()
        if getattr(value, key.field) != getattr(default, key.field)
    }


def _queue(config: QueueConfig, queue: Queue) -> _Block:
    written = _Block()
    if queue.parent:
        written.update(_share(queue.shares[""]))
    parent = next(config.lineage(queue.parent), Queue(ROOT))
    keys = CHILD_KEYS | QUEUE_KEYS | (LEAF_KEYS if queue.is_leaf else PARENT_KEYS)
    keys |= CREATOR_KEYS if queue.creates else {}
    written.update(_differences(queue, implied(parent, queue), keys))
    if queue.is_leaf and all(each.submitters == Acl() for each in config.lineage(queue.path)):
        written["submit"] = []
    if queue.parent and (labels := sorted(queue.shares.keys() - {"", ANY})):
        written["partitions"] = _Block({label: _share(queue.shares[label]) for label in labels})
    if children := [config.queues[path] for path in queue.children]:
        written["queues"] = _Block({child.name: _queue(config, child) for child in children})
    for key, name in TEMPLATES.items():
        if template := config.templates.get(f"{queue.path}.{name}"):
            written[key] = _queue(config, template)
    return written


def _share(share: Share) -> dict[str, Any]:
    weight = (
        share.guarantee.weights.get(ANY) if isinstance(share.guarantee, Vector) else share.weight
    )
    if weight is None:
        written = {"capacity": kinds.CAPACITY.write(share.guarantee)}
    else:
        written = {"weight": kinds.WEIGHT.write(weight)}
    if share.maximum != 1.0:
        written["maximum"] = kinds.MAXIMUM.write(share.maximum)
    return written
