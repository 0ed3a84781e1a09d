"""Folders that are sent with jobs: what is in one, and how it reaches the cluster."""
