"""A job as it will run, and what is known when it is read."""
