"""A runtime's replicated jobs, with a TrainJob's overrides in each of their three spellings."""

from dataclasses import dataclass, field

from ganger_jobs.documents.assembled import Assembled
from ganger_jobs.documents.fields import Fields
from ganger_jobs.manifests.trainer.merging import copied, merged, opened
from ganger_jobs.manifests.trainer.stock import STEP_LABEL

MAX_REPLICATED_JOBS = 16
MAX_OVERRIDES = 64


@dataclass
class ReplicatedJob:
    """One item of a runtime's `replicatedJobs`, to which a TrainJob's overrides are applied."""

    name: str
    entry: Fields
    """This job's item in the runtime's `replicatedJobs`."""
    template: Fields
    """The template of its Kubernetes Job, as overridden so far."""
    main: Assembled = field(init=False)
    """The main container, which the TrainJob's own fields change in place."""

    @property
    def job_spec(self) -> Fields:
        return self.template.child("spec", required=True)

    @property
    def pod_template(self) -> Fields:
        return self.job_spec.child("template", required=True)

    @property
    def pod(self) -> Fields:
        return self.pod_template.child("spec", required=True)

    @property
    def step(self) -> str:
        """Some of Trainer's own runtimes have had the label on the pod."""
        labels = (
            each.child("metadata").child("labels") for each in (self.template, self.pod_template)
        )
        return next(filter(None, (each.word(STEP_LABEL) for each in labels)), "")

    def container(self) -> Fields:
        return opened(self.main, self.entry)

    def override(self, patch: Fields) -> None:
        self.template = opened(merged(self.template, patch), patch)


Jobs = dict[str, ReplicatedJob]


def read_replicated_jobs(job_set: Fields, body: Fields) -> Jobs:
    """`job_set` is the `spec` of the runtime's template, and `body` the TrainJob's."""
    jobs: Jobs = {}
    for entry in _few(job_set, "replicatedJobs", MAX_REPLICATED_JOBS, required=True):
        name = entry.word("name", required=True)
        if name in jobs:
            raise entry.error(f"another replicated job is named {name!r} too", "name")
        jobs[name] = ReplicatedJob(name, entry, entry.child("template", required=True))
    overrides = _overrides(body, jobs)
    if len(overrides) > MAX_OVERRIDES:
        raise body.error(f"overrides pod templates more than the limit of {MAX_OVERRIDES} times")
    for job, patch in overrides:
        job.override(patch)
    for job in jobs.values():
        job.main = copied(_main_container(job))
    return jobs


def job_set_patches(body: Fields) -> list[Fields]:
    patches = _few(body, "runtimePatches", MAX_OVERRIDES)
    return [patch.child("trainingRuntimeSpec").child("template") for patch in patches]


def named_job(jobs: Jobs, name: str, fields: Fields, key: str) -> ReplicatedJob:
    if name not in jobs:
        message = f"the runtime has no replicated job {name!r}, only {', '.join(jobs)}"
        raise fields.error(message, key)
    return jobs[name]


def _overrides(body: Fields, jobs: Jobs) -> list[tuple[ReplicatedJob, Fields]]:
    """Each as a patch of a Job's template, in the order in which they apply."""

    def target(fields: Fields) -> ReplicatedJob:
        return named_job(jobs, fields.word("name", required=True), fields, "name")

    found = []
    for key, depth in (("podSpecOverrides", 3), ("podTemplateOverrides", 2)):
        for entry in _few(body, key, MAX_OVERRIDES):
            patch = copied(entry, ["targetJobs"])
            for parent in reversed(("spec", "template", "spec")[:depth]):
                patch = Assembled(patch.place).put(parent, patch, patch.place)
            targets = entry.children("targetJobs", required=True)
            found += [(target(each), opened(patch, entry)) for each in targets]
    for job_set in job_set_patches(body):
        entries = job_set.child("spec").children("replicatedJobs")
        found += [(target(entry), entry.child("template")) for entry in entries]
    return found


def _main_container(job: ReplicatedJob) -> Fields:
    containers = job.pod.children("containers", required=True)
    by_name = {each.word("name", required=True): each for each in reversed(containers)}
    for name in (job.step, "node", job.name):
        if name in by_name:
            return by_name[name]
    if job.step and len(containers) > 1:
        wanted = "node" if job.step == "trainer" else job.step
        raise job.pod.error(f"the main container must be named {wanted!r}", "containers")
    return containers[0]


def _few(fields: Fields, key: str, most: int, *, required: bool = False) -> list[Fields]:
    if len(entries := fields.children(key, required=required)) > most:
        raise fields.error(f"has more than the limit of {most} items", key)
    return entries
