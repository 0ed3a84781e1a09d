"""The ways in which a node runs tasks, and the labels by which a demand asks for one."""

from enum import StrEnum

RUNTIME_LABEL = "ganger/runtime"
TAINTS_LABEL = "ganger/taints"
MOUNTS_LABEL = "ganger/mounts"
"""On a host: "yes" or "no", for whether plain processes can have mounts of their own."""


class Runtime(StrEnum):
    PROCESS = "process"
    PODMAN = "podman"
    """Such a node runs plain processes too."""
    KUBERNETES = "kubernetes"
