"""Manifests from before v1."""

import pytest

from tests.jobs.manifests.builders import manifest, read, refusal


@pytest.mark.parametrize(
    ("kind", "counts", "version"),
    [
        ("MPIJob", {"Launcher": 1, "Worker": 1}, "kubeflow.org/v1alpha2"),
        ("TFJob", {"Worker": 2}, "kubeflow.org/v1alpha2"),
        ("TFJob", {"Worker": 2}, "kubeflow.org/v1beta1"),
        ("PyTorchJob", {"Master": 1}, "Kubeflow.org/v1beta2"),
        ("XGBoostJob", {"Master": 1}, "xgboostjob.kubeflow.org/v1alpha1"),
        ("XGBoostJob", {"Master": 1}, "xgboostjob.kubeflow.org/v1"),
    ],
)
def test_an_older_version_with_v1s_shape_is_read_as_v1(kind, counts, version):
    current = manifest(kind, counts)
    assert read(current | {"apiVersion": version}) == read(current)


@pytest.mark.parametrize(
    ("kind", "spec"),
    [("TFJob", {"replicaSpecs": [{"tfReplicaType": "MASTER"}]}), ("MPIJob", {"gpus": 2})],
)
def test_an_older_version_with_another_shape_is_refused_by_name(kind, spec):
    message = refusal(manifest(kind) | {"apiVersion": "kubeflow.org/v1alpha1", "spec": spec})
    assert f"apiVersion: a {kind} of kubeflow.org/v1alpha1 without spec." in message


def test_a_field_that_v1_has_lost_is_refused():
    old = manifest("MPIJob", {"Launcher": 1}, spec={"mpiDistribution": "IntelMPI"})
    message = refusal(old | {"apiVersion": "kubeflow.org/v1alpha2"})
    assert "spec.mpiDistribution: unknown field: only older versions" in message
