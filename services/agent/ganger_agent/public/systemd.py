"""What an agent's units need to know."""

from pathlib import Path

from ganger_agent.host.systemd import BOOTED_WITH_SYSTEMD, TASKS_UNIT_VARIABLE

__all__ = ["BOOTED_WITH_SYSTEMD", "HOLDER_SCRIPT", "TASKS_UNIT_VARIABLE"]

HOLDER_SCRIPT = Path(__file__).parents[1] / "keeper" / "holder.py"
"""The main process of the unit that holds the tasks."""
