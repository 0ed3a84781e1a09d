"""What makes a job an array: its indices, and its table of parameters."""
