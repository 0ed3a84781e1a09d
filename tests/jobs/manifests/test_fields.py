"""No field is dropped in silence: it is honoured, harmless, or refused."""

import json

import pytest

from ganger_jobs.documents.schema import shapes
from tests.jobs.manifests import test_runtimes
from tests.jobs.manifests.builders import env, manifest, read, read_all, refusal, warnings

HOOK = {"exec": {"command": ["true"]}}


def with_group(**fields):
    document = manifest()
    document["spec"]["tfReplicaSpecs"]["Worker"] |= fields
    return document


def another(kind, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "x"}} | fields


@pytest.mark.parametrize(
    ("document", "place", "nearest"),
    [
        (manifest(arg=["x"]), "containers[0].arg", "args"),
        (with_group(replcas=None), "Worker.replcas", "replicas"),
        (manifest(volumeMount=[]), "containers[0].volumeMount", "volumeMounts"),
        (manifest(pod={"nodeselector": {"a": "b"}}), "spec.nodeselector", "nodeSelector"),
        (manifest(resources={"limit": {"cpu": 1}}), "resources.limit", "limits"),
        (manifest(env=[{"name": "A", "vlaue": "b"}]), "env[0].vlaue", "value"),
        (manifest(livenessProbe={"exec": {"comand": []}}), "livenessProbe.exec.comand", "command"),
        (manifest(pod={"tolerations": [{"efect": "x"}]}), "tolerations[0].efect", "effect"),
        (manifest(pod={"volumes": [{"name": "v", "nfs": {"sever": "h"}}]}), "nfs.sever", "server"),
        (manifest(spec={"runPolicy": {"backofLimit": 1}}), "runPolicy.backofLimit", "backoffLimit"),
        (manifest("PaddleJob", spec={"elasticPolicy": {"maxReplica": 1}}), "ca", "maxReplicas"),
        (with_group(replica=4), "Worker.replica", "replicas"),
        (manifest() | {"metadata": {"name": "j", "lables": {}}}, "metadata.lables", "labels"),
    ],
)
def test_a_misspelt_field_is_refused_by_every_runtime_and_by_render(document, place, nearest):
    message = f"{place}: unknown field (did you mean {nearest}?)"
    assert refusal(document, to_run=False).endswith(message)
    for runtimes in ("process", "podman", "kubernetes", "process podman kubernetes"):
        assert test_runtimes.refusal(document, on=runtimes).message.endswith(message)


def test_config_maps_and_secrets_are_checked_too():
    secret = another("Secret", stringdata={"a": "b"})
    assert "document 1: stringdata: unknown field (did you mean stringData?)" in refusal(
        secret, manifest()
    )


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (with_group(nodeSelector={"a": "b"}), "it belongs in a pod template's spec"),
        (manifest(pod={"volumeMounts": []}), "it belongs in a container"),
        (manifest(resources={"nvidia.com/gpu": 1}), "it belongs in limits or requests"),
        (manifest(spec={"ttlSecondsAfterFinishing": 1}), "only older versions"),
        (manifest(counts={"Workers": 1}), "unknown replica type (did you mean worker?)"),
    ],
)
def test_a_real_name_in_the_wrong_place_is_refused_but_renders(document, message):
    assert message in refusal(document) and message in test_runtimes.refusal(document).message
    said = warnings(document, to_run=False)
    assert message in said and said.count("would be refused") == 1


@pytest.mark.parametrize(
    ("document", "place"),
    [
        (manifest(lifecycle={"postStart": HOOK}), "lifecycle.postStart"),
        (manifest(lifecycle={"preStop": {"httpGet": {"port": 1}}}), "preStop.httpGet"),
        (manifest(lifecycle={"stopSignal": "SIGUSR1"}), "lifecycle.stopSignal"),
        (manifest(resources={"claims": [{"name": "gpu"}]}), "resources.claims"),
        (manifest(volumeDevices=[{"name": "v"}]), "volumeDevices"),
        (manifest(securityContext={"seccompProfile": {"localhostProfile": "p"}}), "hostProfile"),
        (manifest(env=env(N={"resourceFieldRef": {"resource": "limits.cpu"}})), "Ref.resource"),
        (manifest(pod={"activeDeadlineSeconds": 5}), "template.spec.activeDeadlineSeconds"),
        (manifest(pod={"hostAliases": [{"ip": "10.0.0.1"}]}), "hostAliases"),
        (manifest(pod={"dnsConfig": {"nameservers": ["10.0.0.1"]}}), "dnsConfig.nameservers"),
        (manifest(pod={"runtimeClassName": "gvisor"}), "runtimeClassName"),
        (manifest(pod={"resources": {"limits": {"cpu": 1}}}), "template.spec.resources"),
        (manifest(pod={"schedulingGates": [{"name": "later"}]}), "schedulingGates"),
    ],
)
def test_what_hosts_cannot_honour_is_refused(document, place):
    assert f"{place}: " in refusal(document)
    assert f"{place}: " in test_runtimes.refusal(document, on="podman").message
    assert f"{place}: would be refused" in warnings(document, to_run=False)


def test_what_published_manifests_have_for_no_harm_still_runs():
    context = {"runAsUser": 1000, "capabilities": {"add": ["IPC_LOCK"]}, "privileged": True}
    pod = {"hostIPC": True, "runtimeClassName": "nvidia", "tolerations": [{"operator": "Exists"}]}
    pod["securityContext"] = {"fsGroup": 1, "seccompProfile": {"type": "RuntimeDefault"}}
    pod["volumes"] = [{"name": "unused", "nfs": {"path": "/"}}]
    document = manifest(
        spec={"schedulerName": "volcano"}, pod=pod, securityContext=context, livenessProbe=HOOK
    )
    document["spec"]["tfReplicaSpecs"]["Worker"]["imagePullPolicy"] = "Always"
    said = warnings(document, user="ada")
    named = ("schedulerName", "Worker.imagePullPolicy", "hostIPC", "fsGroup", "livenessProbe")
    assert all(name in said for name in (*named, "runAsUser: holds only for root's jobs"))


def test_work_or_rules_that_would_be_skipped_are_refused():
    for other in (another("Job", "batch/v1"), another("Pod"), another("NetworkPolicy", "n.io/v1")):
        assert f"cannot act on a {other['kind']}" in refusal(manifest(), other)
    assert "skipped" in read_all(manifest(), another("Deployment", "apps/v1"))[0].warnings[0]
    assert read(json.dumps(another("configmap")), manifest()).spec.name == "j"


def test_every_type_that_the_schema_names_is_in_it():
    named = {inner for shape in shapes().values() for inner in shape.values() if inner}
    assert named <= shapes().keys()
