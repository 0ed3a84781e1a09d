"""Iterative map-reduce-update: one job, run in this process, on this machine or on a cluster.

job = imru.Job(mapper=Gradient, reduce=numpy.add, update=Descent(), partitions=shards)
for loss in imru.start(job, imru.Cluster(queue="research")):
    print(loss)
"""

from ganger.imru.caller.result_files import ResultWriter, read_results
from ganger.imru.caller.runs import Run, run, start
from ganger.imru.chunks import ArrayChunks, Chunker
from ganger.imru.codecs import Codec, PickleCodec
from ganger.imru.errors import JobFailed, UserCodeError
from ganger.imru.model import (
    AnotherRound,
    Done,
    Job,
    Mapper,
    Step,
    TaskInfo,
    Update,
    current_task,
    mapper,
)
from ganger.imru.settings import Cluster, Connection, InProcess, JobSettings, Local, Settings, merge

__all__ = [
    "AnotherRound",
    "ArrayChunks",
    "Chunker",
    "Cluster",
    "Codec",
    "Connection",
    "Done",
    "InProcess",
    "Job",
    "JobFailed",
    "JobSettings",
    "Local",
    "Mapper",
    "PickleCodec",
    "ResultWriter",
    "Run",
    "Settings",
    "Step",
    "TaskInfo",
    "Update",
    "UserCodeError",
    "current_task",
    "mapper",
    "merge",
    "read_results",
    "run",
    "start",
]
