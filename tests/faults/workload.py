"""Random queues and jobs, and how the jobs' programs behave."""

import json
from dataclasses import dataclass, replace
from functools import cache

from ganger_jobs.frameworks import framework_of
from ganger_jobs.manifests.reader import SubmitOptions, read_manifests
from ganger_jobs.model.spec import ReplicaId, RunPolicy
from ganger_jobs.site import Site

QUEUES = ("a", "b", "c")
POLICIES = ("OnFailure", "OnFailure", "ExitCode", "Never")
_FIELDS = {
    "CommandJob": ("ganger/v1", "replicaSpecs", "main"),
    "IMRUJob": ("ganger/v1", "replicaSpecs", "main"),
    "MPIJob": ("kubeflow.org/v1", "mpiReplicaSpecs", "mpi"),
    "PyTorchJob": ("kubeflow.org/v1", "pytorchReplicaSpecs", "pytorch"),
    "TFJob": ("kubeflow.org/v1", "tfReplicaSpecs", "tensorflow"),
}
SHAPES = {
    "single": ("CommandJob", {"Worker": 1}, {}),
    "pair": ("CommandJob", {"Worker": 2}, {}),
    "ddp": ("PyTorchJob", {"Master": 1, "Worker": 2}, {}),
    "elastic": (
        "PyTorchJob",
        {"Worker": 3},
        {"elasticPolicy": {"minReplicas": 1, "maxReplicas": 3}},
    ),
    "servers": ("TFJob", {"PS": 1, "Worker": 2}, {}),
    "evaluated": ("TFJob", {"Worker": 2, "Evaluator": 1}, {"successPolicy": "AllWorkers"}),
    "dynamic": (
        "TFJob",
        {"PS": 1, "Worker": 2},
        {"enableDynamicWorker": True, "runPolicy": {"schedulingPolicy": {"minAvailable": 2}}},
    ),
    "mpi": ("MPIJob", {"Launcher": 1, "Worker": 2}, {}),
    "imru": ("IMRUJob", {"Update": 1, "Mapper": 2}, {}),
}
_MIX = ["single"] * 6 + list(SHAPES)


@dataclass(frozen=True)
class Preemption:
    enabled: bool
    lazy: bool
    intra_queue: bool
    grace: int

    @classmethod
    def draw(cls, clock):
        grace = clock.random.choice([0, 2, 15])
        return cls(clock.chance(0.8), clock.chance(0.4), clock.chance(0.3), grace)

    def queue_file(self, shares=(50, 50, 0)):
        preemption = vars(self) | {"grace": f"{self.grace}s"}
        queues = {queue: f"{share}%" for queue, share in zip(QUEUES, shares, strict=True)}
        return json.dumps({"queues": queues, "preemption": preemption})


def random_manifest(clock):
    """Every gang fits two whole hosts."""
    choose = clock.random.choice
    shape = choose(_MIX)
    gpus = choose([0, 0.5, 1, 2, 2] if shape in ("single", "pair") else [0, 0.5, 1, 1, 1])
    manifest = _read(shape, choose(POLICIES), gpus, choose([1, 30]))
    spec = replace(
        manifest.spec,
        queue=choose(QUEUES),
        priority=choose([None, None, 5]),
        time_limit_seconds=choose([None] * 9 + [20]),
        run_policy=RunPolicy(backoff_limit=choose([None, 0, 1, 3]), suspend=clock.chance(0.03)),
    )
    return manifest._replace(spec=spec)


@cache
def _read(shape, policy, gpus, grace):
    kind, counts, settings = SHAPES[shape]
    version, field, main = _FIELDS[kind]
    limits = {"cpu": 2 if gpus == 0 else 1} | ({"nvidia.com/gpu": gpus} if gpus else {})
    container = {"name": main, "image": "i", "command": ["run"], "resources": {"limits": limits}}
    pod = {"containers": [container], "terminationGracePeriodSeconds": grace}
    groups = {
        name: {
            "replicas": count,
            "restartPolicy": "Always" if (name, policy) == ("PS", "OnFailure") else policy,
            "template": {"spec": pod},
        }
        for name, count in counts.items()
    }
    manifest = {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"generateName": f"{shape}-"},
        "spec": {field: groups, **settings},
    }
    [read] = read_manifests([("job.json", json.dumps(manifest))], Site(), SubmitOptions())
    return read


def job_of(grant):
    return grant.demand_id.partition(".")[0]


def replica_of(grant):
    return ReplicaId(grant.request_id, grant.index)


class Programs:
    """What runs in the tasks. Programs fail only until the faults stop, so that all can end."""

    def __init__(self, clock, audit, calm_time):
        self._clock = clock
        self._audit = audit
        self._calm_time = calm_time
        self._failure_rate = clock.random.choice([0, 0, 0.1, 0.3])
        self._longest = clock.random.choice([3, 20, 60])

    def began(self, run):
        clock, spec = self._clock, self._audit.jobs[job_of(run.grant)].spec
        seconds = clock.span(0.05, self._longest) + self._longest * clock.random.random() / 2
        serves = (spec.kind, run.grant.request_id) in (("TFJob", "PS"), ("MPIJob", "Worker"))
        if clock.now < self._calm_time and clock.chance(self._failure_rate):
            clock.after(seconds, run.finish, clock.random.choice([1, 3, 139]))
        elif not serves:
            clock.after(seconds, run.finish, 0)

    def died(self, run):
        """The rest of its collective may notice, and fail in turn."""
        clock, job = self._clock, self._audit.jobs[job_of(run.grant)]
        if replica_of(run.grant) not in job.collective:
            return
        for peer in job.runs:
            together = peer.alive and peer.start_time and replica_of(peer.grant) in job.collective
            if together and run.id not in self._audit.given_up and clock.chance(0.5):
                clock.after(clock.span(0.001, 5), peer.finish, 1, True)


def collective_of(spec):
    return framework_of(spec).collective
