"""What the engine knows. Nothing here chooses. Start at `cluster.ClusterState`.

Jobs, tasks, nodes, partitions, accounts and wait classes are one object graph: a task points to its
job, node and account, and each of those lists its tasks. So their modules name each other in
annotations. Those imports do not run, and pyproject.toml lists each one.
"""
