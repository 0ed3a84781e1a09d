"""The database of an agent."""

from ganger_agent.records import SCHEMA

__all__ = ["SCHEMA"]
