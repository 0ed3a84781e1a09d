"""Running the service."""

from ganger_nodes.service import running

__all__ = ["running"]
