"""Whose turn it is: the order of the queues, and of the jobs in a leaf."""
