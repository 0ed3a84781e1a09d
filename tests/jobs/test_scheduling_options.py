"""A field of `SchedulingOptions` needs no code on its way from a submission to the engine."""

import json

import pytest

from ganger import command_job
from ganger.v1.demand_pb2 import SchedulingOptions
from ganger.v1.jobs_pb2 import SubmitJobsRequest
from ganger_common.identity import Identity, Role
from ganger_jobs.manifests.reader import read_manifests
from ganger_jobs.model.options import SubmitOptions
from ganger_jobs.model.stored import load_spec
from ganger_jobs.reconciler.streams.scheduler import demand_of
from ganger_jobs.reconciler.submissions import Submission
from ganger_jobs.site import Site
from ganger_scheduler.core.convert import engine_demand

SAMPLES = {float: 7.0, int: 7, bool: True, str: "seven"}


@pytest.mark.parametrize(
    "field", [*SchedulingOptions.DESCRIPTOR.fields], ids=lambda each: each.name
)
def test_each_field_reaches_the_engine_and_comes_back_in_the_job(field):
    value = SAMPLES[type(getattr(SchedulingOptions(), field.name))]
    request = SubmitJobsRequest(scheduling={field.name: value}, working_directory="/")
    file = ("job.json", json.dumps(command_job(["true"], name="j")))
    [manifest] = read_manifests([file], Site(), SubmitOptions.of(request, "ann"))
    submission = Submission("uid", manifest, Identity("ann", Role.USER))
    job = submission.job("j", now=1)
    assert load_spec(submission.stored_spec) == manifest.spec
    assert job.view.scheduling == request.scheduling
    assert getattr(engine_demand("key", demand_of(job), {}).scheduling, field.name) == value
