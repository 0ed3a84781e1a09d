"""Tells the fields of Kubeflow and Kubernetes from unknown ones, wherever they are in a manifest.

The reader cannot do it, since it passes some parts on whole and has no use for others.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

from ganger.system.spelling import likely
from ganger_jobs.documents.assembled import Assembled
from ganger_jobs.documents.fields import Fields

Shape = dict[str, str]
"""Each field's name, and the type of what it holds, if that has fields too."""

_REPLICA_SPECS = "ReplicaSpecs"
_MAX_LISTED = 12
_PLACES = {
    "Container": "a container",
    "PodSpec": "a pod template's spec",
    "ReplicaSpec": "a replica type",
    "RunPolicy": "spec.runPolicy",
    "SchedulingPolicy": "spec.runPolicy.schedulingPolicy",
    "ElasticPolicy": "a PyTorchJob's spec.elasticPolicy",
    "ObjectMeta": "metadata",
    "PodTemplateSpec": "a pod template",
    "ResourceRequirements": "a container's resources",
    "SecurityContext": "a container's securityContext",
    "PodSecurityContext": "a pod's securityContext",
    "Affinity": "a pod's affinity",
    "VolumeMount": "a volume mount",
    **{kind: f"the spec of a {kind}" for kind in ("TFJob", "PyTorchJob", "MPIJob")},
}
_TRAINER_PLACES = {
    "Trainer": "a TrainJob's spec.trainer",
    "TrainJobSpec": "a TrainJob's spec",
    "TrainingRuntimeSpec": "a training runtime's spec",
    "MLPolicy": "a training runtime's spec.mlPolicy",
    "BatchJobSpec": "the template.spec of a runtime's replicated job",
    **{name: _PLACES[name] for name in ("Container", "PodSpec", "ObjectMeta")},
}
_TRAINER_KINDS = ("TrainJob", "TrainingRuntime")
_RETIRED = {
    *("backend", "clusterName", "gpus", "gpusPerNode", "launcherOnMaster", "masterPort"),
    *("mpiDistribution", "processingUnits", "terminationPolicy", "ttlSecondsAfterFinishing"),
    *("datasetConfig", "modelConfig", "processingResourceType"),
}
_AMOUNT = re.compile(r"cpu|memory|ephemeral-storage|.+/.+")
# Published manifests have these above the pod template, where they have never had an effect.
_FORGIVEN = {"imagePullPolicy", "schedulerName"}


@cache
def shapes() -> dict[str, Shape]:
    text = Path(__file__).with_suffix(".txt").read_text().replace("\n    ", " ")
    types = (line.split() for line in text.splitlines() if line and not line.startswith("#"))
    return {
        name: {field: inner for field, _, inner in (each.partition(":") for each in fields)}
        for name, _, *fields in types
    }


def check_job(document: Fields, kind: str, specs_field: str) -> None:
    """Refuse a job that has an unknown field."""
    if isinstance(document.data, Assembled):
        return  # The job's parts were checked in the documents that they came from.
    walk = _Walk(document, _PLACES)
    walk.mapping(document.data, shapes()["Job"], "")
    if isinstance(body := document.data.get("spec"), dict):
        walk.mapping(body, _spec_shape(kind, specs_field), "spec.", forgiving=True)


def check_object(document: Fields, kind: str) -> None:
    """The same for any other document that has a line in the schema."""
    places = _TRAINER_PLACES if kind in _TRAINER_KINDS else _PLACES
    _Walk(document, places).mapping(document.data, shapes()[kind], "")


@cache
def _spec_shape(kind: str, specs_field: str) -> Shape:
    return shapes()["JobSpec"] | shapes().get(kind, {}) | {specs_field: _REPLICA_SPECS}


class _Walk:
    def __init__(self, document: Fields, places: dict[str, str]) -> None:
        """`places` has the types to which a misplaced field is pointed."""
        self._document = document
        self._places = places
        self._shapes = shapes()

    def mapping(self, data: Any, shape: Shape, prefix: str, *, forgiving: bool = False) -> None:
        """A value of the wrong type is left to whoever reads it."""
        for key, value in data.items() if isinstance(data, dict) else ():
            inner = shape.get(key)
            if inner is None:
                self._unknown(key, shape, prefix, forgiven=forgiving and key in _FORGIVEN)
            elif inner == _REPLICA_SPECS:
                for name, group in value.items() if isinstance(value, dict) else ():
                    within = f"{prefix}{key}.{name}."
                    self.mapping(group, self._shapes["ReplicaSpec"], within, forgiving=True)
            elif inner and isinstance(value, list):
                for index, item in enumerate(value):
                    self.mapping(item, self._shapes[inner], f"{prefix}{key}[{index}].")
            elif inner:
                self.mapping(value, self._shapes[inner], f"{prefix}{key}.")

    def _unknown(self, key: str, shape: Shape, prefix: str, *, forgiven: bool) -> None:
        document, path = self._document, prefix + key
        homes = (place for name, place in self._places.items() if key in self._shapes[name])
        home = next(homes, "")
        if "limits" in shape and _AMOUNT.fullmatch(key):
            home = "limits or requests"
        # An API server that is not strict drops these, so such a job can still be rendered.
        if forgiven:
            document.warn(f"has no effect: it belongs in {home}", path)
        elif home:
            document.obstacle(f"unknown field here: it belongs in {home}", path)
        elif key in _RETIRED:
            document.obstacle("unknown field: only older versions of the API had it", path)
        else:
            raise document.error(f"unknown field{_nearest(key, shape)}", path)
        document.notes.reported.add(document.place_of(path))


def _nearest(key: str, shape: Shape) -> str:
    if close := likely(key.strip(), shape, 0.55):
        return f" (did you mean {close}?)"
    return f"; the fields here are {', '.join(shape)}" if len(shape) <= _MAX_LISTED else ""
