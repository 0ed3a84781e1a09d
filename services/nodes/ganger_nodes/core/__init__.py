"""The nodes service's pure core. Start at `core.NodesCore`."""
