"""The scheduler's pure core: it speaks the protocol, stores decisions and drives the engine."""

from ganger_scheduler.core.core import CAPACITY, DEMANDS, SchedulerCore
from ganger_scheduler.core.storage.tables import SCHEMA

__all__ = ["CAPACITY", "DEMANDS", "SCHEMA", "SchedulerCore"]
