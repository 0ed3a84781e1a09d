"""Finds a TrainJob's runtime: in the submission, else in the site file, else among the stock."""

from ganger_jobs.documents.fields import Fields, suggestion
from ganger_jobs.documents.training_runtimes import (
    API_GROUP,
    CLUSTER_WIDE,
    NAMESPACED,
    RuntimeKey,
    TrainingRuntime,
    add_runtime,
)
from ganger_jobs.manifests.trainer.stock import STOCK
from ganger_jobs.site import Site

HOW_TO_KEEP = "submit it with the TrainJob, or add it to `trainingRuntimes` in the site file"
_MAX_LISTED = 20


class Catalog:
    """The runtimes that one submission can use."""

    def __init__(self, site: Site) -> None:
        self.submitted: dict[RuntimeKey, TrainingRuntime] = {}
        self._shelves = (self.submitted, site.training_runtimes, STOCK)
        self._used: set[RuntimeKey] = set()

    def add(self, document: Fields) -> bool:
        """Keep the document if it is a runtime."""
        return add_runtime(self.submitted, document)

    def find(self, reference: Fields, namespace: str) -> TrainingRuntime:
        reference.choice("apiGroup", [API_GROUP, "kubeflow.org"])
        kind = reference.choice("kind", [CLUSTER_WIDE, NAMESPACED]) or CLUSTER_WIDE
        name = reference.word("name", required=True)
        for shelf in self._shelves:
            for key in (RuntimeKey(kind, namespace, name), RuntimeKey(kind, "", name)):
                if key in shelf:
                    self._used.add(key)
                    return shelf[key]
        raise reference.error(self._why_missing(kind, namespace, name), "name")

    def warnings(self) -> list[str]:
        return [
            f"{runtime.place.source}: no job here uses {key.kind} {key.name!r}, and it is not kept"
            for key, runtime in self.submitted.items()
            if key not in self._used
        ]

    def _why_missing(self, kind: str, namespace: str, name: str) -> str:
        keys = [key for shelf in self._shelves for key in shelf]
        missing = f"there is no {kind} {name!r}"
        for key in keys:
            if key.name == name and key.kind != kind:
                return f"{missing}, but a {key.kind}: give that as spec.runtimeRef.kind"
            if key.name == name:
                return f"{missing} in the namespace {namespace!r}, but in {key.namespace!r}"
        names = tuple(dict.fromkeys(key.name for key in keys if key.kind == kind))
        known = f". There are {', '.join(names[:_MAX_LISTED])}" if names else ""
        return f"{missing}{suggestion(name, names)}: {HOW_TO_KEEP}{known}"
