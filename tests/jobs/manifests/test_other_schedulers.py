"""Manifests that were written for Volcano, Kueue, YuniKorn, KAI, Run:ai or scheduler-plugins."""

import json
import re
from pathlib import Path

import pytest

from ganger_jobs.manifests.schedulers.words import WORDS, Meaning
from tests.jobs.manifests.builders import manifest, read, read_all, refusal, warnings
from tests.jobs.train_jobs import train_job

KUEUE, KAI, VOLCANO = (
    "kueue.x-k8s.io/queue-name",
    "kai.scheduler/queue",
    "scheduling.volcano.sh/queue-name",
)
WORKER = "spec.pytorchReplicaSpecs.Worker.template"
CLASSES = {"priorityClasses": {"high": 7, "low": 1}}
ON_KUBERNETES = {"runtimes": ["kubernetes"], "namespaces": {"default": {"users": ["*"]}}}


def job(labels=None, *, on_pod=None, annotated=None, scheduler=None, namespace=None, **rest):
    """An elastic job of 2 to 4 workers. `on_pod` and `annotated` go on its pod template."""
    spec = {"elasticPolicy": {"minReplicas": 2, "maxReplicas": 4}} | rest.pop("spec", {})
    pod = {"schedulerName": scheduler} | rest.pop("pod", {})
    document = manifest("PyTorchJob", {"Worker": 4}, spec=spec, pod=pod, **rest)
    document["metadata"] |= {"labels": labels, "namespace": namespace}
    template = document["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    template["metadata"] = {"labels": on_pod, "annotations": annotated}
    return document


def beside(kind, name, namespace=None, **fields):
    group = {"PodGroup": "scheduling.volcano.sh", "PriorityClass": "scheduling.k8s.io"}
    version = f"{group.get(kind, 'kueue.x-k8s.io')}/v1beta1"
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": version, "kind": kind, "metadata": metadata} | fields


def resources(*documents, **settings):
    return read(*documents, **settings).spec.groups[0].resources


def volcano(**amounts):
    limits = {f"volcano.sh/{name.replace('_', '-')}": each for name, each in amounts.items()}
    return job(resources={"limits": limits})


def test_the_docs_list_every_word_under_its_meaning():
    page = (Path(__file__).parents[3] / "docs" / "other-schedulers.md").read_text()
    table = page.split("| Meaning | Words |")[1].split("\n\n")[0].splitlines()[2:]
    rows = {row.split("|")[1].strip(): re.findall("`(.*?)`", row.split("|")[2]) for row in table}
    assert rows == {each: [word.key for word in WORDS if word.meaning is each] for each in Meaning}


@pytest.mark.parametrize(
    "key",
    [KUEUE, KAI, VOLCANO, "volcano.sh/queue-name", "yunikorn.apache.org/queue", "runai/queue"],
)
@pytest.mark.parametrize("place", ["labels", "on_pod", "annotated"])
def test_a_queue_is_read_wherever_it_is_named(key, place):
    document = job(**{place: {key: " vision "}})
    assert read(document).spec.queue == "vision"
    assert "queue" not in warnings(document)
    assert read(document, queue="flag").spec.queue == "flag"


@pytest.mark.parametrize(
    ("document", "queue"),
    [
        (job({"project": "a"}), ""),
        (job({"project": "a"}, scheduler="volcano"), ""),
        (job({"project": "a"}, scheduler="runai-scheduler"), "a"),
        (job(on_pod={"project": "a"}, scheduler="kai-scheduler"), "a"),
        (job(annotated={"project": "a"}, scheduler="kai-scheduler"), ""),
        (job({"project": "a"}, on_pod={KAI: "b"}), "b"),
        (job({"project": "a", KUEUE: "b"}, scheduler="kai-scheduler"), "b"),
        (job(on_pod={"queue": "root.a"}, scheduler="yunikorn"), "root.a"),
        (job(on_pod={"queue": "a", "yunikorn.apache.org/app-id": "x"}), "a"),
        (job(on_pod={"queue": "a"}), ""),
        (job({"queue": "a"}, scheduler="yunikorn"), ""),
        (job(namespace="runai-a", scheduler="runai-scheduler"), "a"),
        (job({"project": True, "gpu-memory": 0.5}), ""),
    ],
)
def test_plain_labels_count_as_they_would_for_their_scheduler(document, queue):
    assert read(document).spec.queue == queue


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        (job(on_pod={"queue": "a"}), "so the job goes to the default queue"),
        (job(namespace="runai-a"), "so the job goes to the default queue"),
        (job(annotated={"scheduling.k8s.io/group-name": "g"}), "'g' is not in these files"),
        (job({"kai.scheduler/queu": "a"}), "(did you mean kai.scheduler/queue?)"),
        (job({"kai.scheduler/preemptibility": "non-preemptible"}), "`preemptible: false`"),
        (job(annotated={"volcano.sh/preemptable": False}), "`preemptible: false`"),
        (job(annotated={"kueue.x-k8s.io/podset-required-topology": "rack"}), "by topology"),
    ],
)
def test_nothing_is_passed_over_in_silence(document, warning):
    assert warning in warnings(document)


def test_queues_that_disagree_are_refused_with_both_places():
    document = job({KUEUE: "a"}, annotated={VOLCANO: "b"})
    assert refusal(document) == (
        f"job.yaml: {WORKER}.metadata.annotations.{VOLCANO}: gives the queue as b, and "
        f"metadata.labels.{KUEUE} as a: a job has one, so make them agree"
    )
    assert read(document, queue="c").spec.queue == "c"
    assert read(document, to_run=False).spec.queue == "a"
    assert "make them agree" in refusal(job(on_pod={KAI: "a"}, annotated={KAI: "b"}))
    assert read(job({KUEUE: "a", "yunikorn.apache.org/queue": "root.a"})).spec.queue == "root.a"
    paths = job({KUEUE: "a", "yunikorn.apache.org/queue": "root.x.a", KAI: "root.y.a"})
    assert "make them agree" in refusal(paths)


def test_the_jobs_word_wins_over_its_pods_as_in_its_scheduler():
    document = job({KAI: "a"}, on_pod={KAI: "b"})
    assert read(document).spec.queue == "a"
    assert f"metadata.labels.{KAI} sets the queue" in warnings(document)


def test_a_local_queue_leads_to_its_cluster_queue():
    local = beside("LocalQueue", "mine", "team", spec={"clusterQueue": "shared"})
    assert read(job({KUEUE: "mine"}, namespace="team"), local).spec.queue == "shared"
    assert read(job({KUEUE: "mine"}), local).spec.queue == "mine"
    assert "no job here uses LocalQueue 'mine'" in warnings(job({KUEUE: "mine"}), local)


def test_a_pod_group_gives_queue_priority_and_size():
    spec = {"minMember": 3, "queue": "a", "priorityClassName": "high", "minResources": {"cpu": 1}}
    member = job(annotated={"scheduling.k8s.io/group-name": "g"})
    for documents in (
        (member, beside("PodGroup", "g", spec=spec)),
        (beside("PodGroup", "j", spec=spec), job()),
    ):
        found = read(*documents, site=CLASSES)
        assert (found.spec.queue, found.spec.priority, found.spec.minimum) == ("a", 7, 3)
        assert "spec: no effect here: minResources" in "".join(found.warnings)
    assert read(job(), beside("PodGroup", "other", spec=spec)).spec.minimum == 2
    message = refusal(job({KUEUE: "b"}), beside("PodGroup", "j", spec=spec))
    assert "spec.queue in job.yaml, document 2 as a" in message
    unnamed = beside("PodGroup", "j", spec={"queue": "default"})
    assert read(job({KUEUE: "b"}), unnamed).spec.queue == "b"
    twice = [beside("PodGroup", "j", spec={"minMember": n}) for n in (2, 3)]
    assert "another PodGroup is named 'j' too" in refusal(job(), *twice)


def test_priority_classes():
    workload = job({"kueue.x-k8s.io/priority-class": "high"}, pod={"priorityClassName": "low"})
    classes = [
        beside("WorkloadPriorityClass", "high", value=50),
        beside("PriorityClass", "high", value=9),
    ]
    assert read(workload, *classes).spec.priority == 50
    assert read(workload, *classes, site=CLASSES).spec.priority == 7
    assert "the site file gives high as 7" in warnings(workload, *classes, site=CLASSES)
    assert read(workload, *classes, priority=2).spec.priority == 2
    assert read(job(pod={"priorityClassName": "high"}), *classes).spec.priority == 9
    assert read(job({"priorityClassName": "high", KAI: "a"}), site=CLASSES).spec.priority == 7
    assert (
        read(job(), beside("PriorityClass", "x", value=-3, globalDefault=True)).spec.priority == -3
    )
    bad = beside("WorkloadPriorityClass", "high", value="much")
    assert "document 2: value: must be a whole number" in refusal(workload, bad)


TASK_GROUPS = json.dumps(
    [{"name": "a", "minMember": 1}, {"name": "b", "minMember": 2, "minResource": {}}]
)


@pytest.mark.parametrize(
    "marks",
    [
        {"scheduling.volcano.sh/group-min-member": "3"},
        {"kai.scheduler/batch-min-member": 3},
        {"pod-group.scheduling.sigs.k8s.io/min-available": "3"},
        {"yunikorn.apache.org/task-groups": TASK_GROUPS},
    ],
)
def test_gang_sizes(marks):
    assert read(job(marks, annotated=marks)).spec.minimum == 3
    policy = {"runPolicy": {"schedulingPolicy": {"minAvailable": 4}}}
    assert read(job(annotated=marks, spec=policy)).spec.minimum == 4
    assert next(iter(marks)) in refusal(job(dict.fromkeys(marks, "some")))


def test_gang_sizes_disagree_only_if_the_job_could_start_with_either():
    sizes = {"scheduling.volcano.sh/group-min-member": "1", "kai.scheduler/batch-min-member": "2"}
    assert read(job(sizes)).spec.minimum == 2
    assert "gang size as 3" in refusal(job(sizes | {"kai.scheduler/batch-min-member": "3"}))


def test_kueues_time_limit():
    document = job({"kueue.x-k8s.io/max-exec-time-seconds": "90"})
    assert read(document).spec.time_limit_seconds == 90
    assert read(document, time_limit_seconds=5).spec.time_limit_seconds == 5
    assert "whole number" in refusal(job({"kueue.x-k8s.io/max-exec-time-seconds": "1h"}))


def test_a_node_pool_is_a_partition():
    def partition(document):
        return read(document).spec.groups[0].partition

    assert partition(job({"runai/node-pool": "a"})) == "a"
    assert partition(job({"runai/node-pool": "a"}, on_pod={"runai/node-pool": "b"})) == "b"
    assert partition(job({"kai.scheduler/node-pool": "default"})) is None
    other = job({"runai/node-pool": "a"}, pod={"nodeSelector": {"ganger/partition": "b"}})
    assert "names the partition 'a', and ganger/partition" in refusal(other)


ONE_GPU = {"limits": {"nvidia.com/gpu": 1}}


@pytest.mark.parametrize(
    ("document", "gpus"),
    [
        (job(annotated={"gpu-fraction": "0.25"}), 0.25),
        (job(annotated={"gpu-fraction": 0.5, "gpu-fraction-num-devices": "1"}), 0.5),
        (job(annotated={"gpu-fraction": "1", "gpu-fraction-num-devices": "2"}), 2),
        (job(annotated={"gpu-fraction": "1", KAI: "a"}, resources=ONE_GPU), 1),
        (job(annotated={"gpu-memory": "80GB"}, resources=ONE_GPU), 1),
        (volcano(vgpu_number=2), 2),
        (volcano(gpu_number=1), 1),
        (volcano(vgpu_number=1, vgpu_cores=30), 1),
        (volcano(vgpu_number=1, vgpu_memory_percentage=20, vgpu_cores=30, vgpu_memory=0), 0.3),
    ],
)
def test_shares_of_gpus(document, gpus):
    assert resources(document) == {"gpu": gpus}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (job(annotated={"gpu-memory": "2000"}), "gpu-memory: Ganger shares a GPU by fractions"),
        (job(annotated={"nvidia.com/container.a.gpu-memory.request": "8Gi"}), "by fractions"),
        (job(annotated={"gpu-fraction": "0.5", "gpu-fraction-num-devices": 2}), "parts of several"),
        (job(annotated={"gpu-fraction-num-devices": 2}), "needs a gpu-fraction"),
        (job(annotated={"gpu-fraction": "1.5"}), "a part of one GPU"),
        (job(annotated={"gpu-fraction": "half"}), "annotations.gpu-fraction: "),
        (job(annotated={"gpu-fraction": "-0.5"}), "annotations.gpu-fraction: "),
        (job({KAI: "a"}, annotated={"gpu-fraction": "0.5"}, resources=ONE_GPU), "keep one"),
        (job({KAI: "a", "gpu-fraction": "0.5"}), "counts only on a pod template"),
        (volcano(vgpu_number=1, vgpu_memory=3000), "vgpu-memory: Ganger shares a GPU by"),
        (volcano(vgpu_number=2, vgpu_memory_percentage=50), "parts of several"),
        (volcano(vgpu_number=1, vgpu_cores=150), "at most 100%"),
    ],
)
def test_gpus_that_cannot_be_given_are_refused(document, cause):
    assert cause in refusal(document)


def test_a_fraction_is_for_its_own_replica_type_and_gets_the_sites_defaults():
    document = manifest("PyTorchJob", {"Master": 1, "Worker": 1})
    worker = document["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    worker["metadata"] = {"annotations": {"gpu-fraction": "0.5"}}
    groups = read(document, site={"defaults": {"perGpu": {"cpu": 4}}}).spec.groups
    assert [each.resources for each in groups] == [{}, {"gpu": 0.5, "vcores": 2}]


def test_kubernetes_would_give_no_gpu_for_these_words():
    for document in (job(annotated={"gpu-fraction": "1"}), volcano(vgpu_number=1)):
        assert "only whole GPUs" in refusal(document, site=ON_KUBERNETES, user="ada")


def test_a_train_job_has_them_too():
    document = {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainJob",
        "metadata": {"name": "t", "labels": {KAI: "a", "priorityClassName": "high"}},
        "spec": {"runtimeRef": {"name": "torch-distributed"}, "trainer": {"command": ["train"]}},
    }
    (found,) = read_all(document, beside("PriorityClass", "high", value=4))
    assert (found.spec.queue, found.spec.priority) == ("a", 4)


def test_a_job_that_waits_for_kueue_to_resume_it_is_not_suspended():
    held = {"runPolicy": {"suspend": True}}
    of_trainer = train_job(spec={"suspend": True, "labels": {KUEUE: "team"}})
    for document in (job({KUEUE: "team"}, spec=held), of_trainer):
        assert not read(document).spec.run_policy.suspend
        stored = json.loads(read(document).json)["spec"]
        assert stored.get("runPolicy", stored)["suspend"] is False
        assert "starts when it has room, despite `suspend`" in warnings(document)
    assert read(job({KAI: "team"}, spec=held)).spec.run_policy.suspend
