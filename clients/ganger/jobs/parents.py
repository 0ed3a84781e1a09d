"""The ways in which a caller names the jobs that a new one is to wait for."""

from ganger.errors import invalid, refusal
from ganger.jobs.dependencies import FLAGS
from ganger.v1.dependency_pb2 import Dependency
from ganger.v1.job_pb2 import Job
from ganger.v1.jobs_pb2 import JobRef, SubmitJobsResponse
from ganger.values import arguments


def dependencies(after: object, after_any: object, after_failure: object) -> list[Dependency]:
    """For `SubmitJobsRequest`, from the arguments of `submit`."""
    return [
        Dependency(kind=kind, name=parent.name, namespace=parent.namespace, uid=parent.uid)
        for (kind, flag), given in zip(
            FLAGS.items(), (after, after_any, after_failure), strict=True
        )
        for each in arguments.items(given)
        for parent in _parents(flag.replace("-", "_"), each)
    ]


def _parents(keyword: str, given: object) -> list[Job | JobRef]:
    if isinstance(given, SubmitJobsResponse):
        return list(given.jobs)
    if isinstance(given, Job | JobRef):
        return [given]
    if not isinstance(given, str):
        raise refusal(keyword, "a Job, a job's name, or a list of them", given)
    # An empty shell variable must not let a job start at once.
    if not (names := arguments.names(keyword, given)):
        raise invalid(f"--{keyword.replace('_', '-')} needs the name of a job, not {given!r}")
    parts = (name.rpartition("/") for name in names)
    return [JobRef(namespace=namespace, name=name) for namespace, _, name in parts]
