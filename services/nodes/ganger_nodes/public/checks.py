"""What the service would refuse."""

from ganger_nodes.core.checks import check_resources

__all__ = ["check_resources"]
