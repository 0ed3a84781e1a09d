"""The system calls that a keeper needs."""
