"""A runtime's `mlPolicy`, and the TrainJob's `trainer` and `initializer`, applied to its jobs."""

from ganger_jobs.documents.assembled import Assembled
from ganger_jobs.documents.fields import Fields
from ganger_jobs.documents.resources import in_ganger_units, read_requests
from ganger_jobs.frameworks.trainer import LAUNCHER, NODE, POLICIES, count_gpus
from ganger_jobs.manifests.trainer.commands import TUNE, tune_command
from ganger_jobs.manifests.trainer.merging import merged_items, merged_resources, opened
from ganger_jobs.manifests.trainer.replicated_jobs import Jobs, ReplicatedJob
from ganger_jobs.manifests.trainer.stock import INITIALIZERS, STEP_LABEL

_PROCESSES = "numProcPerNode"


class MlPolicy:
    """Making one changes the jobs' main containers."""

    def __init__(self, body: Fields, runtime: Fields, jobs: Jobs) -> None:
        """`body` is the TrainJob's `spec`, and `runtime` its runtime's."""
        self._body, self._jobs = body, jobs
        self._trainer, self._policies = body.child("trainer"), runtime.child("mlPolicy")
        self._job_set = runtime.child("template").child("spec")
        self.name = _policy_name(self._policies)
        self._policy = self._policies.child(self.name or "torch")
        self.settings = Assembled(body.place_of())
        """The policy's own fields, under the names that the v1 kind has for them."""
        self.counts: dict[str, int] = {}
        self.trainers = self._apply_mpi() if self.name == "mpi" else self._apply_to_nodes()
        """The names of the jobs that train, in their order in the gang."""
        for job in jobs.values():
            if job.name not in self.counts:
                self.counts[job.name] = _parallelism(job)
        self._apply_initializers()

    def injects_everywhere(self) -> bool:
        targets = self._policy.child("envInjection").children("targets")
        for target in targets:
            if target.word("jobName", required=True) not in self.trainers:
                target.obstacle(
                    "only the trainer's own containers get torchrun's variables", "jobName"
                )
        return bool(targets)

    def _apply_to_nodes(self) -> list[str]:
        job = self._labelled("trainer") or self._jobs.get(NODE)
        if job is None and len(self._jobs) > 1:
            raise self._job_set.error(f"none has the label {STEP_LABEL}: trainer", "replicatedJobs")
        job = job or next(iter(self._jobs.values()))
        self.counts[job.name] = nodes = self._nodes(job)
        runtimes_command = job.container().texts("command")
        self._override(job, "image", "command", "args", "env", "resourcesPerNode")
        if self.name == "torch":
            self._apply_torch(job, runtimes_command, nodes)
        elif self._trainer.has(_PROCESSES):
            self._trainer.warn("has no effect: only the torch and MPI policies have it", _PROCESSES)
        return [job.name]

    def _apply_torch(
        self, job: ReplicatedJob, runtimes_command: tuple[str, ...], nodes: int
    ) -> None:
        if self._policy.raw("elasticPolicy"):
            message = "has never worked in Trainer: remove it, or use an elastic PyTorchJob"
            self._policy.obstacle(message, "elasticPolicy")
        holder = self._holder(_PROCESSES, self._policy)
        self.settings.put("nprocPerNode", holder.raw(_PROCESSES), holder.place_of(_PROCESSES))
        if self._trainer.texts("command") == TUNE:
            one_device = holder.word(_PROCESSES) == "1" or _gpus(job) == 1
            job.main["command"] = tune_command(
                self._body, runtimes_command, nodes, one_device=one_device
            )

    def _apply_mpi(self) -> list[str]:
        launcher, node = self._jobs.get(LAUNCHER), self._jobs.get(NODE)
        works = self._policy.flag("runLauncherAsNode")
        total = self._nodes(node)
        if launcher is None or (node is None and total > works):
            message = f"the MPI policy needs one named {NODE if launcher else LAUNCHER!r}"
            raise self._job_set.error(message, "replicatedJobs")
        trainers = [launcher, node] if node else [launcher]
        self.counts = {job.name: 1 if job is launcher else total - works for job in trainers}
        commanded = node if node and self._labelled("trainer") is node else launcher
        for job in trainers:
            self._override(job, "image", "env")
            if job is commanded:
                self._override(job, "command", "args")
            if job is node or works:
                self._override(job, "resourcesPerNode")
        slots = self._holder(_PROCESSES, self._policy).integer(_PROCESSES, least=1) or 1
        if slots == 1 and not self._trainer.has(_PROCESSES):
            slots = max(_gpus(node if node and self.counts[NODE] else launcher), 1)
        self.settings.update(slotsPerWorker=slots, runLauncherAsWorker=works)
        key = "mpiImplementation"
        self.settings.put(key, self._policy.raw(key), self._policy.place_of(key))
        return [job.name for job in trainers]

    def _apply_initializers(self) -> None:
        for key, step in INITIALIZERS.items():
            given = self._body.child("initializer").child(key)
            if not given.data:
                continue
            job = self._labelled(step) or self._jobs.get(step)
            if job is None:
                given.obstacle(f"the runtime has no replicated job labelled {STEP_LABEL}: {step}")
                continue
            if given.has("storageUri"):
                place = given.place_of("storageUri")
                variable = Assembled(place, {"name": "STORAGE_URI"}).put(
                    "value", given.text("storageUri"), place
                )
                job.main["env"] = merged_items(job.container(), "env", [opened(variable, given)])
            job.main["env"] = merged_items(job.container(), "env", given.children("env"))
            if given.has("secretRef"):
                source = Assembled(given.place_of(), {"secretRef": given.raw("secretRef")})
                job.main["envFrom"] = [
                    *(each.data for each in job.container().children("envFrom")),
                    source,
                ]

    def _override(self, job: ReplicatedJob, *keys: str) -> None:
        trainer = self._trainer
        if "command" in keys:
            # What the container then lacks is best supplied in the TrainJob.
            job.main = Assembled(trainer.place_of(), job.main)
        for key in keys:
            if key == "env":
                job.main[key] = merged_items(job.container(), key, self._variables())
            elif key == "resourcesPerNode" and trainer.has(key):
                old = job.container().child("resources")
                job.main["resources"] = merged_resources(old, trainer.child(key))
            elif trainer.has(key):
                job.main.put(key, trainer.raw(key), trainer.place_of(key))

    def _variables(self) -> list[Fields]:
        entries = self._trainer.children("env")
        for entry in entries:
            if (name := entry.word("name")) in POLICIES[self.name].reserved:
                entry.obstacle(f"{name} is set by the runtime's {self.name} policy", "name")
        return entries

    def _nodes(self, job: ReplicatedJob | None) -> int:
        holder, most = self._holder("numNodes", self._policies), POLICIES[self.name].max_replicas
        asked = holder.integer("numNodes", least=1, most=most)
        if job is None:
            return asked or 1
        if asked is None and not self._policies.data:
            return max(_parallelism(job), 1)
        for key in ("parallelism", "completions"):
            if job.job_spec.integer(key) not in (None, asked or 1):
                job.job_spec.warn(f"has no effect: what counts is numNodes, here {asked or 1}", key)
        return asked or 1

    def _holder(self, key: str, default: Fields) -> Fields:
        return self._trainer if self._trainer.has(key) else default

    def _labelled(self, step: str) -> ReplicatedJob | None:
        found = [job for job in self._jobs.values() if job.step == step]
        if len(found) > 1:
            raise found[1].entry.error(f"is a second job with the label {STEP_LABEL}: {step}")
        return found[0] if found else None


def _policy_name(policies: Fields) -> str:
    if policies.has("flux"):
        policies.obstacle("Ganger does not run Flux: use the MPI policy", "flux")
    names = [name for name in POLICIES if name and name in policies.data]
    names = [name for name in names if policies.has(name)] or names
    if len(names) > 1:
        raise policies.error(f"can have only one of {', '.join(names)}")
    for name in {"jax", "xgboost"}.intersection(names):
        for key in policies.child(name).data:
            raise policies.child(name).error("unknown field: this policy has none", key)
    return names[0] if names else ""


def _parallelism(job: ReplicatedJob) -> int:
    spec = job.job_spec
    count = spec.integer("parallelism")
    count = 1 if count is None else count
    if spec.integer("completions") not in (None, count):
        spec.obstacle(f"must equal parallelism, here {count}: all pods run at once", "completions")
    return count


def _gpus(job: ReplicatedJob) -> int:
    requests, _ = read_requests(job.container().child("resources"))
    return count_gpus(in_ganger_units(requests))
