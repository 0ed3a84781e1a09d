"""What the engine knows. Nothing here chooses. Start at `cluster.ClusterState`.

Records point one way: a wait class to its jobs, a job to its tasks, and a task to its node and its
account. A node and an account name their tasks by grant id, and their partition by name, and
`ClusterState` looks those up.
"""
