"""The lease under which an agent's tasks run, and the pings that renew it.

Keepers freeze their tasks when it runs out, so that replacements can start safely.
"""

import math

from ganger.v1 import agent_pb2
from ganger_agent.runtime import Extension, Lease
from ganger_common.core.interface import Outbox

PINGS_PER_LEASE = 6


class Fence:
    """Keeps the agent's lease: when to ping, and until when its tasks may run."""

    def __init__(self, out: Outbox) -> None:
        self.seconds: float | None = None
        """The length of the last lease."""
        self._out = out
        self._expire_time = -math.inf
        self._ping_time = -math.inf

    def holds(self, now: float) -> bool:
        """If so, the cluster has given up none of the tasks."""
        return now < self._expire_time

    def ran_out(self, now: float) -> bool:
        return self.seconds is not None and not self.holds(now)

    def ping(self, update: agent_pb2.AgentUpdate, now: float) -> None:
        update.ping_time = self._ping_time = now

    @property
    def next_ping_time(self) -> float:
        return self._ping_time + (self.seconds or math.inf) / PINGS_PER_LEASE

    def renew(self, lease: agent_pb2.Lease) -> None:
        self.seconds, self._expire_time = lease.seconds, lease.ping_time + lease.seconds
        self._out.effect(Lease(lease.ping_time, lease.seconds))

    def extend(self, since: float, now: float) -> None:
        """The nodes service has been down at some time after `since`.

        When it starts it waits a whole lease for every agent. But it may have given tasks up
        before it went down, so a lease that has run out stays so.
        """
        if self.seconds is not None and self.holds(now):
            self._expire_time = max(self._expire_time, since + self.seconds)
        self._out.effect(Extension(since))
