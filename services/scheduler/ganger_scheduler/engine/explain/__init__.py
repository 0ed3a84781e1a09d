"""Answers for people: why a job waits, when it will start, and how the queues stand."""
