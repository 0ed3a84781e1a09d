"""Trying out other queues and node sizes."""
