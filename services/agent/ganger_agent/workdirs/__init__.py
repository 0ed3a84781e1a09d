"""Snapshots on an agent: fetching them, and the copies that tasks run in."""
