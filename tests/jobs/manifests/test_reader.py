"""Files, names, policies and limits."""

import base64
import json

import pytest
import yaml

from ganger import GangerError
from ganger.v1.jobs_pb2 import SubmitJobsRequest
from ganger_jobs.frameworks import framework_of
from ganger_jobs.manifests.reader import SubmitOptions, read_manifests
from ganger_jobs.model.spec import RunPolicy
from ganger_jobs.model.stored import dump_spec, load_spec
from ganger_jobs.site import Site
from tests.jobs.manifests.builders import (
    CASES,
    env,
    manifest,
    read,
    read_all,
    refusal,
    warnings,
)

EVERYTHING = (CASES / "everything.yaml").read_text()
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "etcd"}}


def scheduled(kind="TFJob", counts=None, spec=None, **policy):
    return manifest(kind, counts, spec={"runPolicy": {"schedulingPolicy": policy}} | (spec or {}))


def with_metadata(document=None, **metadata):
    document = document or manifest()
    return document | {"metadata": document["metadata"] | metadata}


def test_a_file_holds_several_jobs():
    ranker, tuner, pi = (each.spec for each in read_all(EVERYTHING))
    assert (ranker.namespace, ranker.name, ranker.queue) == ("search", "ranker", "research")
    assert [(request.id, request.count) for request in ranker.resource_requests()] == [
        ("PS", 1),
        ("Worker", 2),
    ]
    assert ranker.total_resources == {"vcores": 1.8, "memory": 3072, "gpu": 3}
    assert (tuner.name, tuner.generate_name, tuner.minimum) == ("", "tuner-", 1)
    assert (pi.kind, pi.minimum) == ("MPIJob", 2)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text, _: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text, _: f"%YAML 1.1\n---\n{text}\n...\n---\n# nothing\n",
        lambda text, _: text.replace("kind: TFJob", "kind: tfjob ").replace("ExitCode", "exitcode"),
        lambda _, documents: json.dumps(documents, indent="\t"),
        lambda _, documents: "\n".join(map(json.dumps, documents)),
        lambda _, documents: yaml.safe_dump_all(documents, default_flow_style=True),
        lambda _, documents: json.dumps({"apiVersion": "v1", "kind": "List", "items": documents}),
    ],
    ids=["windows", "markers", "case", "json-list", "json-lines", "flow", "kubectl-list"],
)
def test_ordinary_variations_read_alike(rewrite):
    text = rewrite(EVERYTHING, list(yaml.load_all(EVERYTHING, yaml.CSafeLoader)))
    assert [each.spec for each in read_all(text)] == [each.spec for each in read_all(EVERYTHING)]


@pytest.mark.filterwarnings("error")
def test_a_stored_spec_comes_back_whole():
    for spec, *_ in read_all(EVERYTHING):
        spec = spec.named(spec.name or "tuner-abcde")
        assert framework_of(spec).collective <= set(spec.replicas)
        assert load_spec(dump_spec(spec)) == spec


def test_a_stored_secret_keeps_every_byte():
    content = bytes(range(256))
    usual = base64.b64encode(content)
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    job = manifest(
        pod={"volumes": [{"name": "v", "secret": {"secretName": "s"}}]},
        volumeMounts=[{"name": "v", "mountPath": "/s"}],
        args=["/s/key"],
    )
    stored = dump_spec(read(secret | {"data": {"key": usual.decode()}}, job).spec)
    assert usual in stored
    [file] = load_spec(stored).groups[0].pod.files
    assert file.content == content


def test_the_document_shows_no_secret_and_reads_the_same_again():
    first = read_all(EVERYTHING, env={"KEY": "hush"})[0]
    shown = json.dumps(first.document) + repr(first.spec) + repr(first.warnings)
    assert not any(secret in shown for secret in ("s3cr3t", "czNjcjN0", "hush"))
    legacy = read(manifest(counts={"ps": 1}, spec={"backoffLimit": 3}) | {"status": {"a": 1}})
    assert "status" not in legacy.document and "backoffLimit" not in legacy.document["spec"]
    assert legacy.document["spec"]["tfReplicaSpecs"]["PS"]["restartPolicy"] == "Never"
    assert read(legacy.document).spec == legacy.spec


def test_other_objects_are_skipped_aloud_and_images_are_mentioned_once():
    first, second = read_all(SERVICE, manifest(name="a"), manifest(name="b"))
    assert "document 1: Service 'etcd' is not a training job" in first.warnings[0]
    assert "no images" in first.warnings[1]
    assert not second.warnings


def test_fields_without_effect_are_named():
    said = warnings(manifest(pod={"hostNetwork": True, "restartPolicy": "Always"}))
    assert "Worker.template.spec.hostNetwork" in said
    assert "what counts is spec.tfReplicaSpecs.Worker.restartPolicy, here Never" in said


def test_run_policy_is_also_found_where_older_manifests_have_it():
    policy = {"backoffLimit": 0, "ttlSecondsAfterFinished": "60", "suspend": True}
    old = {"backoffLimit": 9, "activeDeadlineSeconds": 5, "cleanPodPolicy": "all"}
    document = manifest(spec={"runPolicy": policy} | old)
    assert read(document).spec.run_policy == RunPolicy(0, 5, 60, "All", True)
    assert "spec.activeDeadlineSeconds: belongs in spec.runPolicy" in warnings(document)
    assert "no effect here: spec.backoffLimit" in warnings(document)


@pytest.mark.parametrize(
    ("document", "minimum", "warning"),
    [
        (scheduled(counts={"Worker": 4}), 4, ""),
        (scheduled(counts={"Worker": 4}, minAvailable=2), 4, "cannot start with fewer than 4"),
        (scheduled(minAvailable=9), 2, "has only 2"),
        (
            scheduled(
                "TFJob", {"Worker": 4, "PS": 1}, {"enableDynamicWorker": True}, minAvailable=3
            ),
            3,
            "",
        ),
        (scheduled(scheduleTimeoutSeconds=5), 2, "schedulingPolicy.scheduleTimeoutSeconds"),
    ],
)
def test_the_minimum_is_what_the_job_can_start_with(document, minimum, warning):
    assert read(document).spec.minimum == minimum
    assert warning in warnings(document)


def test_the_queue_comes_from_the_flag_the_policy_a_label_or_the_namespace():
    site = {"namespaces": {"default": {"queue": "mapped"}}}
    labels = {"yunikorn.apache.org/queue": "labelled"}
    both = with_metadata(scheduled(queue="policy"), labels=labels)
    assert read(both, site=site, queue="flag").spec.queue == "flag"
    assert read(both, site=site).spec.queue == "policy"
    assert "schedulingPolicy.queue sets the queue" in warnings(both)
    assert read(with_metadata(labels=labels), site=site).spec.queue == "labelled"
    assert read(manifest(), site=site).spec.queue == "mapped"
    volcano = manifest()
    assert read(volcano).spec.queue == ""
    marks = {"annotations": {"scheduling.volcano.sh/queue-name": "pod"}}
    volcano["spec"]["tfReplicaSpecs"]["Worker"]["template"]["metadata"] = marks
    assert read(volcano).spec.queue == "pod"


def test_priority_comes_from_the_flag_or_a_class():
    site, document = {"priorityClasses": {"high": 7}}, manifest(pod={"priorityClassName": "high"})
    assert read(document, site=site).spec.priority == 7
    assert read(document, site=site, priority=0).spec.priority == 0
    assert read(document).spec.priority is None
    assert "`priorityClasses: {high: 100}`" in warnings(document)


def test_options_come_from_the_request():
    request = SubmitJobsRequest(priority=0, env={"A": "1"}, time_limit_seconds=5)
    assert SubmitOptions.of(request) == SubmitOptions(
        priority=0, env={"A": "1"}, time_limit_seconds=5
    )
    assert SubmitOptions.of(SubmitJobsRequest()) == SubmitOptions()
    assert "'A=B' cannot be set" in refusal(manifest(), env={"A=B": ""})
    assert "must be above zero" in refusal(manifest(), time_limit_seconds=float("nan"))


def test_replica_names_may_have_63_characters():
    name = "j" * (63 - len("-worker-9"))
    assert read(manifest(counts={"Worker": 10}, name=name)).spec.name == name
    assert "limit of 63 characters" in refusal(manifest(counts={"Worker": 11}, name=name))
    generated = read(with_metadata(name=None, generateName="g" * 80)).spec
    assert len(f"{generated.generate_name}abcde-worker-1") == 63


DOUBLING = env(V0="x" * 100, **{f"V{n}": f"$(V{n - 1})" * 2 for n in range(1, 60)})
BIG = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "m"},
    "data": {"k": "x" * 10**5},
}


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([""], "no job in job.yaml"),
        ([SERVICE], "Service 'etcd' is not a training job"),
        (["just words"], "job.yaml: must be a mapping of fields"),
        ([manifest(), manifest() | {"kind": "TfJobs"}], "document 2: kind: unknown kind 'TfJobs'"),
        ([manifest() | {"apiVersion": "kubeflow.org/v3"}], "use kubeflow.org/v1"),
        ([manifest(), manifest()], "document 2: metadata.name: another job here is named 'j'"),
        ([manifest(name="1-job")], "metadata.name: '1-job' is not a valid name"),
        ([manifest(name="my.job")], "metadata.name: 'my.job' is not a valid name"),
        ([with_metadata(namespace="A b")], "metadata.namespace"),
        ([manifest() | {"spec": {"tfReplicaSpec": {}}}], "did you mean tfReplicaSpecs?"),
        ([manifest(counts={"Worker": -1})], "Worker.replicas: must be from 0"),
        ([manifest(counts={"Worker": True})], "must be a whole number, not true"),
        ([manifest(counts={"Worker": 0})], "the job has no replicas"),
        ([manifest("JAXJob", {"Worker": 10**9})], "limit of 10,000"),
        ([manifest(Args=["x"])], "containers[0].Args: unknown field (did you mean args?)"),
        ([manifest(args=[0.10])], "args[0]: must be text, not 0.1: put it in quotes"),
        ([manifest(command="python x.py")], "command: must be a list"),
        ([manifest(args=["a\0"])], "may not hold a NUL"),
        ([manifest(image=None)], "containers[0].image: is required"),
        ([manifest(env=DOUBLING)], "the variable V11 of container 'tensorflow' is longer"),
        ([manifest(args=["x" * 10**5] * 30)], "limit of 2,097,152 bytes"),
        ([BIG, manifest(envFrom=[{"configMapRef": {"name": "m"}}] * 999)], "refers to pass"),
    ],
)
def test_refusals_name_the_place_and_the_cause(documents, message):
    assert message in refusal(*documents)


def test_a_file_given_many_times_is_a_job_each_time():
    def read_thrice(document):
        return read_manifests([("job.json", json.dumps(document))] * 3, Site(), SubmitOptions())

    unnamed = manifest() | {"metadata": {"generateName": "worker-"}}
    first, *others = read_thrice(unnamed)
    assert [each.spec for each in others] == [first.spec] * 2
    assert len(first.warnings) > len(others[0].warnings)
    with pytest.raises(GangerError, match="another job here is named"):
        read_thrice(manifest())
