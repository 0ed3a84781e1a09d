"""Connections between a job's caller and its tasks."""
