"""Commands that make a cluster, run it, join it and check it."""
