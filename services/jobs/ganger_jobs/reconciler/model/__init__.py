"""A job and its replicas, as the reconciler keeps them."""
