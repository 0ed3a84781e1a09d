"""The core's state at one moment, which another thread may read while the core goes on.

It is quick to take because it shares what the core replaces and never edits: messages, the
engine's grants and the configuration.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ganger.v1.scheduler_pb2 import NodeCapacity
from ganger_common.core.interface import Row
from ganger_scheduler.core.demands import DemandRecord
from ganger_scheduler.engine import Grant
from ganger_scheduler.engine.recovery.learnt import Memory
from ganger_scheduler.queues import QueueConfig


@dataclass(frozen=True)
class Snapshot:
    now: float
    config: QueueConfig
    demand_fields: Sequence[Row]
    grants: Sequence[Grant]
    last_grant_id: int
    nodes: Sequence[NodeCapacity]
    node_start_times: Mapping[str, float]
    ports: Mapping[str, int]
    learnt: Memory
    hears_nodes: bool
    last_past_id: int
    """Rows of the history after this one repeat what is listed here, or came later."""
    kept_from_time: float

    def accepted(self) -> Iterator[DemandRecord]:
        records = (DemandRecord(*fields) for fields in self.demand_fields)
        return (record for record in records if record.accepted)
