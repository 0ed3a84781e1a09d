"""The life of a task, which its agent, the nodes service and its owner each follow."""

from ganger.v1.task_pb2 import TASK_STATE_ENDED, TASK_STATE_PENDING, TASK_STATE_RUNNING
from ganger_common.core.transitions import Transitions

TASK_STATES = Transitions(
    "a task",
    {
        TASK_STATE_PENDING: {TASK_STATE_RUNNING, TASK_STATE_ENDED},
        TASK_STATE_RUNNING: {TASK_STATE_ENDED},
    },
)
"""News can be late or repeated, so a state that may not follow the known one is ignored."""
