"""A service's gRPC server, its streams and its metrics endpoint."""
