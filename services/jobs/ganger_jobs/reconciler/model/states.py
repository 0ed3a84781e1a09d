"""The lives of a job and of a replica. Every change of state is checked against these tables."""

from enum import StrEnum, auto

from ganger.v1.job_pb2 import (
    JOB_STATE_DELETED,
    JOB_STATE_FAILED,
    JOB_STATE_PENDING,
    JOB_STATE_RESTARTING,
    JOB_STATE_RUNNING,
    JOB_STATE_SUCCEEDED,
    JOB_STATE_SUSPENDED,
    JOB_STATE_UNSPECIFIED,
)
from ganger_common.core.transitions import Transitions

ACTIVE = (JOB_STATE_PENDING, JOB_STATE_RUNNING, JOB_STATE_RESTARTING)
"""The states that follow from a job's replicas, in any order."""
FINISHED = (JOB_STATE_SUCCEEDED, JOB_STATE_FAILED)
OVER = (*FINISHED, JOB_STATE_DELETED)

JOB_STATES = Transitions(
    "a job",
    {
        JOB_STATE_UNSPECIFIED: {JOB_STATE_PENDING},
        **{state: {*ACTIVE, JOB_STATE_SUSPENDED, *OVER} for state in ACTIVE},
        JOB_STATE_SUSPENDED: {JOB_STATE_PENDING, *OVER},
        JOB_STATE_SUCCEEDED: {JOB_STATE_DELETED},
        JOB_STATE_FAILED: {JOB_STATE_DELETED},
    },
)


class Phase(StrEnum):
    """Of a replica."""

    WAITING = auto()
    LIVE = auto()
    ENDED = auto()
    """Until `lifecycle/restarts.py` has judged the end."""
    SUCCEEDED = auto()
    FAILED = auto()


DONE = (Phase.SUCCEEDED, Phase.FAILED)

PHASES: Transitions[str] = Transitions(
    "a replica",
    {
        Phase.WAITING: {Phase.LIVE},
        # A server has done its part when its job succeeds, though it still runs.
        Phase.LIVE: {Phase.ENDED, Phase.SUCCEEDED},
        Phase.ENDED: {Phase.WAITING, *DONE},
        # A replica that is done waits again only when its whole collective restarts.
        Phase.SUCCEEDED: {Phase.WAITING},
        Phase.FAILED: {Phase.WAITING},
    },
)
