import pytest

from ganger.v1 import job_pb2
from ganger_common.core.transitions import TransitionError
from ganger_jobs.reconciler.model.states import FINISHED, JOB_STATES


@pytest.mark.parametrize("result", FINISHED)
def test_a_result_can_only_stay_or_be_deleted(result):
    for state in job_pb2.JobState.values():
        if state in (result, job_pb2.JOB_STATE_DELETED):
            assert JOB_STATES.checked(result, state) == state
        else:
            with pytest.raises(TransitionError, match="a job cannot go"):
                JOB_STATES.checked(result, state)
