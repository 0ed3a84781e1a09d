"""Amounts of resources: what a task needs, and what a node has free."""
