"""Setting an agent up on a host."""

from ganger_agent.host.node import address_towards
from ganger_agent.settings import AgentSettings

__all__ = ["AgentSettings", "address_towards"]
