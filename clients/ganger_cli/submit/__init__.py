"""What `run` and `submit` do: read their inputs, submit, and follow the jobs."""
