"""What a TrainJob or its runtime may not say, and where the message points."""

import json
import random

import pytest

from ganger.errors import GangerError
from ganger_jobs.frameworks import framework_of
from ganger_jobs.manifests.rendering import render_job
from ganger_jobs.model.stored import dump_spec, load_spec
from ganger_jobs.runtimes import task_builder
from tests.jobs.manifests import test_runtimes as on_images
from tests.jobs.manifests.builders import (
    env,
    placements,
    read,
    read_all,
    refusal,
    warnings,
)
from tests.jobs.manifests.test_fuzz import ROUNDS, damaged_values
from tests.jobs.manifests.test_train_jobs import (
    AFTER_FETCH,
    FETCH,
    LAUNCHER,
    MINE,
    SSHD,
    limits,
    overriding,
)
from tests.jobs.train_jobs import replicated, runtime, train_job

JOB, RUNTIME = "job.yaml, document 1: ", "job.yaml, document 2: "
NODE_JOB = "spec.template.spec.replicatedJobs[0]"
NODE_POD = f"{NODE_JOB}.template.spec.template.spec"


def test_a_fault_in_the_sites_runtime_is_placed_in_the_site_file():
    site = {"trainingRuntimes": [runtime(replicated(resources=limits(cpu="lots")))]}
    place = f"site.yaml: trainingRuntimes[0].{NODE_POD}.containers[0].resources.limits.cpu: "
    assert refusal(MINE, site=site).startswith(place)
    assert "trainingRuntimes[0].kind: must be" in refusal(MINE, site={"trainingRuntimes": [MINE]})


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (train_job(numNodes=0), "spec.trainer.numNodes: must be from 1"),
        (train_job(numNodes=10**6), "spec.trainer.numNodes: must be from 1 to 10,000"),
        (train_job(numnodes=2), "spec.trainer.numnodes: unknown field (did you mean numNodes?)"),
        (train_job(numProcPerNode="all"), "spec.trainer.numProcPerNode: must be auto"),
        (train_job(command="python x.py"), "spec.trainer.command: must be a list"),
        (train_job(command=None), "spec.trainer: has no command"),
        (train_job(args=[0.1]), "spec.trainer.args[0]: must be text"),
        (train_job(env=env(A="1", PET_NNODES="1")), "spec.trainer.env[1].name: PET_NNODES is set"),
        (
            train_job(env=env(A={"secretKeyRef": {"name": "s", "key": "k"}})),
            "spec.trainer.env[0].valueFrom.secretKeyRef: there is no Secret",
        ),
        (
            train_job(resourcesPerNode=limits(memory="1m")),
            "spec.trainer.resourcesPerNode.limits.memory: ",
        ),
        (
            train_job(podTemplateOverrides=[]),
            "spec.trainer.podTemplateOverrides: unknown field here: it belongs in a TrainJob",
        ),
        (
            train_job("torch-distribute"),
            "spec.runtimeRef.name: there is no ClusterTrainingRuntime 'torch-distribute' "
            "(did you mean torch-distributed?)",
        ),
        (
            train_job(spec={"runtimeRef": {"name": "jax-distributed", "kind": "TrainingRuntime"}}),
            "spec.runtimeRef.name: there is no TrainingRuntime 'jax-distributed', but a Cluster",
        ),
        (train_job(spec={"runtimeRef": None}), "spec.runtimeRef: is required"),
        (train_job(spec={"managedBy": "me"}), "spec.managedBy: must be one of"),
        (train_job(spec={"activeDeadlineSeconds": 10**11}), "spec.activeDeadlineSeconds: must be"),
        (
            train_job(spec={"initializer": {"model": {"storageUri": "hf://a"}}}),
            "spec.initializer.model: the runtime has no replicated job",
        ),
        (
            train_job(spec=overriding("podSpecOverrides", {}, "worker")),
            "spec.podSpecOverrides[0].targetJobs[0].name: the runtime has no replicated job",
        ),
        (
            train_job(spec=overriding("podTemplateOverrides", {"containers": [{"name": "x"}]})),
            "spec.podTemplateOverrides[0].spec.containers[0].name: the runtime's pod has no 'x'",
        ),
        (
            train_job(spec=overriding("podTemplateOverrides", {"hostAliases": [{"ip": "::1"}]})),
            "spec.podTemplateOverrides[0].spec.hostAliases: can be honoured only",
        ),
        (
            train_job(spec=overriding("podSpecOverrides", {"schedulingGates": [{"name": "g"}]})),
            "spec.podSpecOverrides[0].schedulingGates: nothing would lift them: use spec.suspend",
        ),
        (train_job(name="x" * 60), "metadata.name: too long"),
        (train_job() | {"apiVersion": "kubeflow.org/v1"}, "apiVersion: 'kubeflow.org/v1' is not"),
    ],
)
def test_a_refusal_names_the_place_in_the_train_job(job, message):
    assert refusal(job).startswith(f"job.yaml: {message}")


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        (runtime(policy={"flux": {}}), "spec.mlPolicy.flux: "),
        (runtime(policy={"jax": {}, "torch": {}}), "spec.mlPolicy: can have only one"),
        (runtime(policy={"torch": {"elasticPolicy": {"minNodes": 1}}}), "spec.mlPolicy.torch.elas"),
        (runtime(policy={"mpi": {}}), "spec.template.spec.replicatedJobs: the MPI policy needs"),
        (runtime(volumeClaimPolicies=[{}]), "spec.template.spec.volumeClaimPolicies: "),
        (runtime(network={"subdomain": "x"}), "spec.template.spec.network.subdomain: "),
        (runtime(replicated() | {"replicas": 2}), f"{NODE_JOB}.replicas: "),
        (runtime(replicated(after={"x": "Ready"})), f"{NODE_JOB}.dependsOn[0].name: "),
        (runtime(replicated(after={"node": "Ready"})), "spec.template.spec.replicatedJobs: would"),
        (runtime(replicated(job={"maxFailedIndexes": 1})), f"{NODE_JOB}.template.spec.maxFailed"),
        (
            runtime(replicated(job={"podFailurePolicy": {"rules": [{"action": "FailJob"}]}})),
            f"{NODE_JOB}.template.spec.podFailurePolicy.rules[0]: ",
        ),
        (runtime(replicated(comand=[])), f"{NODE_POD}.containers[0].comand: unknown field"),
        (runtime(replicated(workingDir=[])), f"{NODE_POD}.containers[0].workingDir: must be text"),
        (
            runtime(replicated(env=[{"name": "A", "value": 0.5}])),
            f"{NODE_POD}.containers[0].env[0].value",
        ),
    ],
)
def test_a_refusal_names_the_place_in_the_runtime(theirs, message):
    assert refusal(MINE, theirs).startswith(RUNTIME + message)


def test_what_has_no_effect_is_named_where_it_was_written():
    spec = overriding("podSpecOverrides", {"tolerations": [{"key": "k"}]})
    job = train_job(
        "mine", numProcPerNode=2, spec=spec | {"managedBy": "kueue.x-k8s.io/multikueue"}
    )
    theirs = runtime(replicated(readinessProbe={"periodSeconds": 1}), policy={"jax": {}})
    theirs["spec"]["podGroupPolicy"] = {"volcano": {"networkTopology": {"mode": "hard"}}}
    said = warnings(job, theirs, runtime(name="spare"))
    assert f"{JOB}no effect here: spec.podSpecOverrides[0].tolerations" in said
    assert f"{RUNTIME}no effect here: {NODE_POD}.containers[0].readinessProbe" in said
    assert f"{JOB}spec.trainer.numProcPerNode: has no effect" in said
    assert f"{RUNTIME}spec.podGroupPolicy.volcano.networkTopology: has no effect" in said
    assert f"{JOB}spec.managedBy: has no effect" in said
    assert "document 3: no job here uses ClusterTrainingRuntime 'spare'" in said
    assert read(train_job(), to_run=False).warnings == []


def test_a_file_of_runtimes_alone_says_where_they_go():
    assert "submit it with the TrainJob, or add it to `trainingRuntimes`" in refusal(runtime())


def test_a_large_runtime_cannot_be_read_without_end():
    jobs = (train_job("mine", name=f"j{n}") for n in range(100))
    large = runtime(replicated(args=["x" * 100_000] * 10))
    assert "the values that this submission refers to pass the limit" in refusal(large, *jobs)


def test_a_damaged_train_job_is_refused_cleanly_or_runs():
    volumes = {"volumes": [{"name": "v", "emptyDir": {}}], "containers": [{"name": "node"}]}
    spec = {"initializer": {"dataset": {"storageUri": "s3://a", "env": env(A="1")}}}
    for spelling in ("podSpecOverrides", "podTemplateOverrides", "runtimePatches"):
        spec |= overriding(spelling, volumes)
    job = train_job(
        "mine", spec=spec, numProcPerNode=2, env=env(B="2"), resourcesPerNode=limits(gpu=1)
    )
    job_set = {
        "failurePolicy": {"maxRestarts": 1, "rules": [{"action": "FailJobSet"}]},
        "successPolicy": {"operator": "Any", "targetReplicatedJobs": ["dataset-initializer"]},
        "coordinator": {"replicatedJob": "node", "podIndex": 0},
    }
    mpi = {"numNodes": 2, "mpi": {"runLauncherAsNode": True}}
    runtimes = [
        runtime(FETCH, AFTER_FETCH, **job_set),
        runtime(FETCH, SSHD, LAUNCHER, policy=mpi, **job_set),
    ]
    accepted = 0
    for seed in range(2 * ROUNDS):
        rng = random.Random(seed)
        text = damaged_values(rng, [job, rng.choice(runtimes)])
        try:
            on = rng.choice(["process", "podman", "kubernetes"])
            found = on_images.read_all(text, on=on) if seed % 2 else read_all(text, to_run=False)
        except GangerError as error:
            assert "runPolicy" not in error.message
            continue
        accepted += 1
        stored = load_spec(dump_spec(found[0].spec))
        json.dumps(render_job(stored))
        if seed % 2:
            builder = task_builder(framework_of(stored), "uid", placements(stored))
            assert all(builder.build(replica, 0).name for replica in stored.replicas)
    assert accepted > ROUNDS / 5
