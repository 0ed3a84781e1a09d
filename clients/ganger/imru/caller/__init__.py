"""The side of the program that starts a job. Start at `runs.start`."""
