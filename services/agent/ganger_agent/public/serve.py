"""Running an agent."""

from ganger_agent.service import running

__all__ = ["running"]
