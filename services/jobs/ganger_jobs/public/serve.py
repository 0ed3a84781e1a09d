"""Running the service."""

from ganger_jobs.service import running

__all__ = ["running"]
