"""Demands as they come, change and go."""
