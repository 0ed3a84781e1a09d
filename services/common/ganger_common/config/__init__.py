"""A cluster's directory on the head."""
