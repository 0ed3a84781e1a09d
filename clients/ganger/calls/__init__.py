"""The methods of `AsyncClient` that are about the cluster, and not about jobs."""
