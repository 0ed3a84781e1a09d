"""What a notebook shows, and that results are still protobuf messages."""

import copy
import json
import pickle
import subprocess
import sys

from google.protobuf import json_format, text_format

from ganger.v1 import job_pb2
from ganger.v1.job_pb2 import JOB_STATE_FAILED, JOB_STATE_SUCCEEDED, Job


def test_states_have_names_and_are_still_numbers(cluster):
    job = cluster.client.get(cluster.client.wait(cluster.submit_command("true")))
    state = job.state
    assert repr(state) == str(state) == state.name == f"{state}" == "Succeeded"
    assert (f"{state:>10}", f"{state:d}", json.dumps(state)) == (" Succeeded", "5", "5")
    assert state == JOB_STATE_SUCCEEDED and state != JOB_STATE_FAILED
    assert state in {JOB_STATE_SUCCEEDED} and state in ("failed", "succeeded") and state != "Failed"
    assert job_pb2.JobState.Name(state) == "JOB_STATE_SUCCEEDED"
    assert Job(state=state).state == pickle.loads(pickle.dumps(state)) == 5
    status = job.replicas[0].attempts[0].status
    assert f"{status.state} {status.outcome}" == "Ended Exited"
    assert repr(Job(state=99).state) == "99"


def test_a_job_has_a_short_form_and_is_still_a_message(cluster):
    job = cluster.client.wait(cluster.submit_command("false", name="short"))
    assert repr(job) == str(job)
    assert repr(job) == (
        f"<Job short: Failed, CommandJob, {job.user}, root.default, vcores=1, "
        "short-worker-0 exited with code 1>"
    )
    assert type(job) is Job and job.HasField("completion_time")
    assert Job.FromString(job.SerializeToString()) == copy.deepcopy(job) == job
    assert pickle.loads(pickle.dumps(job)) == job
    assert json_format.MessageToDict(job)["state"] == "JOB_STATE_FAILED"
    assert text_format.Parse(text_format.MessageToString(job), Job()) == job
    assert repr(cluster.client.list_nodes()[0]).startswith("<Node node-0: Ready, vcores=16")
    assert cluster.config.token not in repr(cluster.client)


def test_completion_finds_every_public_name_without_loading_grpc():
    program = """if True:
        import rlcompleter, sys, ganger
        assert {"Client", "command_job", "imru", *ganger.__all__} <= set(dir(ganger))
        assert "grpc" not in sys.modules
        assert all(getattr(ganger, name) for name in dir(ganger))
        print(rlcompleter.Completer(globals()).complete("ganger.Client.wait_a", 0))
    """
    assert subprocess.check_output([sys.executable, "-c", program]) == b"ganger.Client.wait_all(\n"
