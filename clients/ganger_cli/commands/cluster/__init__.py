"""Commands about the queues, the nodes and their use."""
