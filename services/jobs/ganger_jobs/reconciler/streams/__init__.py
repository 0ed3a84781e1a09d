"""This service's side of each stream: to the scheduler, to nodes, and to watchers."""
