"""Running the service."""

from ganger_scheduler.service import running

__all__ = ["running"]
