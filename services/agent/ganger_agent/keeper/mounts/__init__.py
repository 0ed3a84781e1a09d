"""What a task's containers see of the host's files. Start at `namespaces`."""
