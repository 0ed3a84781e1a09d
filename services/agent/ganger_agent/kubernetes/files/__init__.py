"""The files that a pod has left on its volumes."""
