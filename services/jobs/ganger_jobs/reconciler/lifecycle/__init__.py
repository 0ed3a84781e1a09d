"""What happens next to a job. Start at `reconcile`."""
