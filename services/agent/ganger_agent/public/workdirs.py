"""For a command that is about to remove an agent's directory."""

from ganger_agent.workdirs.copies import written_copies

__all__ = ["written_copies"]
