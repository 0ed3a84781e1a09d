"""The YAML form of the queue file."""
