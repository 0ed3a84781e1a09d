"""What the scheduler keeps on disk."""
