"""What a runtime's JobSet and its Jobs say about order, success, retries and time."""

import math
import re
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from ganger_jobs.documents.assembled import Assembled
from ganger_jobs.documents.fields import MAX_INTEGER, Fields
from ganger_jobs.frameworks.trainer import LAUNCHER, NODE, JobSet
from ganger_jobs.manifests.trainer.replicated_jobs import Jobs, ReplicatedJob, named_job

DEFAULT_BACKOFF_LIMIT = 6
NO_TOPOLOGY = "has no effect: Ganger does not place by topology; use node affinity"
_MULTIKUEUE = "kueue.x-k8s.io/multikueue"
_DNS_LABEL = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")
_ACTIONS = (
    *("FailJobSet", "RestartJobSet", "RestartJobSetAndIgnoreMaxRestarts"),
    *("RestartJob", "RestartJobAndIgnoreMaxRestarts"),
)
_REFUSED_IN_A_JOB = {
    "backoffLimitPerIndex": "use backoffLimit",
    "maxFailedIndexes": "a replica that fails for good fails the job",
    "successPolicy": "a replicated job succeeds when all its replicas have",
}
_IDLE_IN_A_JOB = ("managedBy", "manualSelector", "selector", "ttlSecondsAfterFinished")
Order = dict[str, list[str]]


def check_manager(fields: Fields, own: str) -> None:
    if fields.choice("managedBy", [own, _MULTIKUEUE]) == _MULTIKUEUE:
        fields.warn("has no effect: the job runs in this cluster", "managedBy")


def check_job_set(spec: Fields, jobs: Jobs, job_name: str) -> None:
    """Refuse what cannot be honoured, and name what does no harm but has no effect."""
    check_manager(spec, "jobset.sigs.k8s.io/jobset-controller")
    if spec.raw("volumeClaimPolicies"):
        remedy = "make the claim first, and name it in the pods' volumes"
        spec.obstacle(f"Ganger makes no claims: {remedy}", "volumeClaimPolicies")
    if spec.child("network").word("subdomain") not in ("", job_name):
        spec.obstacle("can only be the TrainJob's name: leave it out", "network.subdomain")
    if spec.flag("suspend"):
        spec.warn("has no effect: what counts is the TrainJob's spec.suspend", "suspend")
    for job in jobs.values():
        _check_job(job)


def check_pod_group(policy: Fields) -> None:
    """Every job is a gang, so only what a policy adds to that matters."""
    if (coscheduling := policy.child("coscheduling")).has("scheduleTimeoutSeconds"):
        coscheduling.warn(
            "has no effect: a gang holds no room while it waits", "scheduleTimeoutSeconds"
        )
    if (topology := policy.child("volcano").child("networkTopology")).data:
        topology.warn(NO_TOPOLOGY)


def read_job_set(
    spec: Fields,
    jobs: Jobs,
    counts: Mapping[str, int],
    policy: str,
    trainers: Sequence[str],
    *,
    injects_everywhere: bool,
) -> JobSet:
    after_start, after_success = _order(spec, jobs, is_mpi=policy == "mpi")
    success = spec.child("successPolicy")
    targets = _names(success, "targetReplicatedJobs", jobs) or list(jobs)
    # MPI's nodes only wait for the launcher's daemons, and so never succeed by themselves.
    targets = [name for name in targets if counts[name] and (policy, name) != ("mpi", NODE)]
    if not targets:
        raise success.error("names no replicated job that can succeed", "targetReplicatedJobs")
    return JobSet(
        policy=policy,
        trainers=list(trainers),
        after_start=after_start,
        after_success=after_success,
        targets=targets,
        any_target=success.choice("operator", ["All", "Any"]) == "Any",
        coordinator=_coordinator(spec.child("coordinator"), jobs, counts),
        injects_everywhere=injects_everywhere,
    )


def read_retries(spec: Fields, job: ReplicatedJob) -> float:
    """How often a failure of this job is followed by another try: in its Job, then in a new one."""
    failure = spec.child("failurePolicy")
    restarts: float = failure.integer("maxRestarts") or 0
    for rule in failure.children("rules"):
        action = rule.choice("action", _ACTIONS) or ""
        if rule.raw("onJobFailureMessagePatterns"):
            rule.obstacle("Ganger's failures have other messages", "onJobFailureMessagePatterns")
        reasons, targets = rule.texts("onJobFailureReasons"), rule.texts("targetReplicatedJobs")
        if job.name in (targets or [job.name]) and (
            not reasons or "BackoffLimitExceeded" in reasons
        ):
            if action == "FailJobSet":
                restarts = 0
            elif action.endswith("IgnoreMaxRestarts"):
                restarts = math.inf
            break
    limit = job.job_spec.integer("backoffLimit")
    return ((DEFAULT_BACKOFF_LIMIT if limit is None else limit) + 1) * (restarts + 1) - 1


def read_run_policy(
    body: Fields, spec: Fields, jobs: Jobs, retries: Mapping[str, float]
) -> Assembled:
    """As a v1 job's `runPolicy`. `body` is the TrainJob's `spec`, and `spec` the JobSet's."""
    policy = Assembled(body.place_of(), {"suspend": body.flag("suspend")})
    policy.put(
        "ttlSecondsAfterFinished",
        spec.raw("ttlSecondsAfterFinished"),
        spec.place_of("ttlSecondsAfterFinished"),
    )
    most = max(retries.values())
    if most <= MAX_INTEGER:
        policy["backoffLimit"] = int(most)
    key = "activeDeadlineSeconds"
    holders = [body]
    for job in jobs.values():
        if 0 < retries[job.name] < most and job.job_spec.has("backoffLimit"):
            shared = "all replicated jobs share the largest limit"
            job.job_spec.warn(f"counts only if it is 0: {shared}", "backoffLimit")
        if job.job_spec.has(key):
            # A Job's own deadline starts anew with each Job.
            if len(jobs) > 1 or spec.child("failurePolicy").data:
                job.job_spec.obstacle("give the TrainJob's spec that deadline instead", key)
            holders.append(job.job_spec)
    if given := [each for each in holders if each.has(key)]:
        first = min(given, key=lambda each: each.integer(key, least=1, most=2**63) or 0)
        policy.put(key, first.raw(key), first.place_of(key))
    return policy


def _check_job(job: ReplicatedJob) -> None:
    spec = job.job_spec
    if not _DNS_LABEL.fullmatch(job.name):
        raise job.entry.error("must be lower-case letters, digits and hyphens", "name")
    if job.entry.integer("replicas") not in (None, 1):
        job.entry.obstacle("must be 1: ask for more pods with numNodes or parallelism", "replicas")
    for key, remedy in _REFUSED_IN_A_JOB.items():
        if spec.has(key):
            spec.obstacle(f"is not supported: {remedy}", key)
    for key in filter(spec.has, _IDLE_IN_A_JOB):
        spec.warn("has no effect: Ganger makes no Jobs", key)
    if spec.flag("suspend"):
        spec.warn("has no effect: what counts is the TrainJob's spec.suspend", "suspend")
    for rule in spec.child("podFailurePolicy").children("rules"):
        conditions = {each.word("type") for each in rule.children("onPodConditions")}
        # An eviction spends no retry in any case.
        if rule.word("action") != "Ignore" or conditions != {"DisruptionTarget"}:
            rule.obstacle("is not supported: a failure is retried whatever its exit code")
    if job.pod.raw("schedulingGates"):
        job.pod.obstacle("nothing would lift them: use spec.suspend", "schedulingGates")


def _order(spec: Fields, jobs: Jobs, *, is_mpi: bool) -> tuple[Order, Order]:
    """For each job, those that must have started, and those that must have succeeded."""
    after_start: Order = {name: [] for name in jobs}
    after_success: Order = {name: [] for name in jobs}
    if (
        spec.child("startupPolicy").choice("startupPolicyOrder", ["AnyOrder", "InOrder"])
        == "InOrder"
    ):
        after_start = {name: list(jobs)[:position] for position, name in enumerate(jobs)}
    for name, job in jobs.items():
        for entry in job.entry.children("dependsOn"):
            other = named_job(jobs, entry.word("name", required=True), entry, "name").name
            entry.raw("status", required=True)
            complete = entry.choice("status", ["Ready", "Complete"]) == "Complete"
            if complete and is_mpi and (other == NODE or (name, other) == (NODE, LAUNCHER)):
                raise entry.error("would wait for ever: MPI's nodes run as long as its launcher")
            awaited = (after_success if complete else after_start)[name]
            if other not in awaited:
                awaited.append(other)
    graph = {name: after_start[name] + after_success[name] for name in jobs}
    if is_mpi and NODE in jobs:
        # The launcher always starts after the nodes, which then need not wait for it.
        after_start[NODE] = [name for name in after_start[NODE] if name != LAUNCHER]
        graph[NODE] = after_start[NODE] + after_success[NODE]
        graph[LAUNCHER].append(NODE)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        circle = ", ".join(error.args[1][1:])
        raise spec.error(
            f"would never start, for each waits for another: {circle}", "replicatedJobs"
        ) from None
    return after_start, after_success


def _names(fields: Fields, key: str, jobs: Jobs) -> list[str]:
    names = dict.fromkeys(name.strip() for name in fields.texts(key))
    return [named_job(jobs, name, fields, key).name for name in names]


def _coordinator(fields: Fields, jobs: Jobs, counts: Mapping[str, int]) -> tuple[str, int] | None:
    if not fields.data:
        return None
    job = named_job(jobs, fields.word("replicatedJob", required=True), fields, "replicatedJob")
    index = fields.integer("podIndex") or 0
    if fields.integer("jobIndex") or index >= counts[job.name]:
        raise fields.error("names a pod that the job does not have")
    return job.name, index
