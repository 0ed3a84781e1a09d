"""Trainer v2's runtimes, as a submission or the site file has them."""

from typing import NamedTuple

from ganger_jobs.documents.assembled import Assembled
from ganger_jobs.documents.fields import Fields
from ganger_jobs.documents.schema import check_object

CLUSTER_WIDE, NAMESPACED = "ClusterTrainingRuntime", "TrainingRuntime"
API_GROUP = "trainer.kubeflow.org"
API_VERSION = f"{API_GROUP}/v1alpha1"
_BEFORE_RELEASE = "kubeflow.org/v2alpha1"
_KINDS = {kind.lower(): kind for kind in (CLUSTER_WIDE, NAMESPACED)}

TrainingRuntime = Assembled
"""A runtime's whole document. Jobs share it, so nothing may change it."""


class RuntimeKey(NamedTuple):
    kind: str
    namespace: str
    """Empty for any."""
    name: str


def add_runtime(runtimes: dict[RuntimeKey, TrainingRuntime], document: Fields) -> bool:
    """Keep the document if it is a runtime."""
    kind = _KINDS.get(document.word("kind", required=True).lower())
    if kind is None:
        return False
    check_version(document)
    check_object(document, NAMESPACED)
    metadata = document.child("metadata", required=True)
    namespace = metadata.word("namespace") if kind == NAMESPACED else ""
    key = RuntimeKey(kind, namespace, metadata.word("name", required=True))
    if key in runtimes:
        raise metadata.error(f"another {kind} here is named {key.name!r} too", "name")
    runtimes[key] = Assembled(document.place_of(), document.data)
    return True


def check_version(document: Fields) -> None:
    version = document.word("apiVersion", required=True)
    if version.lower() not in (API_VERSION, _BEFORE_RELEASE):
        message = f"{version!r} is not served for {document.word('kind')}: use {API_VERSION}"
        raise document.error(message, "apiVersion")
