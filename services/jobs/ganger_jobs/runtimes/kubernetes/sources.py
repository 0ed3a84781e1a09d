"""Config maps and secrets for a pod.

Those that the submission or the site file has reach the pod through its task's own Secret. Any
other is the Kubernetes namespace's, and the reference is left as it is.
"""

import json
import re
from typing import Any

from ganger_jobs.documents.fields import Fields
from ganger_jobs.model.spec import EnvVar, Origin, VolumeFile
from ganger_jobs.pods.environment import EnvironmentReader
from ganger_jobs.pods.sources import SourceKind, Sources
from ganger_jobs.pods.volumes import MAX_FILES

TASK_SECRET = "{GANGER_TASK_SECRET}"
_KINDS = {"configMap": SourceKind.CONFIG_MAP, "secret": SourceKind.SECRET}


class PodEnvironmentReader(EnvironmentReader):
    """Reads a pod's variables, and leaves those from unknown sources to Kubernetes."""

    def left_to_kubernetes(self, container: Fields) -> list[dict[str, Any]]:
        """The container's `envFrom`, less what `read` has turned into variables."""
        return [each.data for each in container.children("envFrom") if not self._has(each, "Ref")]

    def _whole_source(self, entry: Fields) -> list[EnvVar]:
        return super()._whole_source(entry) if self._has(entry, "Ref") else []

    def _variable(self, entry: Fields, container: str) -> EnvVar | None:
        source, name = entry.child("valueFrom"), entry.word("name", required=True)
        if not source.data:
            return EnvVar(name, entry.text("value"))
        if self._has(source, "KeyRef"):
            return super()._variable(entry, container)
        return EnvVar(name, json.dumps(source.data), Origin.REFERENCE)

    def _has(self, fields: Fields, suffix: str) -> bool:
        return any(
            self._sources.has(kind, self._namespace, fields.child(key + suffix).word("name"))
            for key, kind in _KINDS.items()
        )


class PodVolumes:
    """Reads a pod's volumes, and collects the files that its task's Secret must carry."""

    def __init__(self, sources: Sources, namespace: str) -> None:
        self.files: list[VolumeFile] = []
        """For the task's Secret: each `path` is a key."""
        self._sources = sources
        self._namespace = namespace

    def read(self, volume: Fields) -> dict[str, Any]:
        if not volume.has("projected"):
            return self._source(volume, "secretName")
        projected = volume.child("projected")
        sources = [self._source(each, "name") for each in projected.children("sources")]
        return volume.data | {"projected": _with_modes(projected.data) | {"sources": sources}}

    def _source(self, holder: Fields, secret_name_key: str) -> dict[str, Any]:
        for key, kind in _KINDS.items():
            if not holder.has(key):
                continue
            source, name_key = holder.child(key), secret_name_key if key == "secret" else "name"
            written = _with_modes(source.data)
            if not self._sources.has(kind, self._namespace, source.word(name_key)):
                return holder.data | {key: written}
            items = self._items(source, self._sources.find(kind, self._namespace, source, name_key))
            own = {name: value for name, value in written.items() if name != name_key}
            # With no items a volume would show the whole Secret.
            own |= {"items": items} if items else {"items": [{"key": "-", "path": "-"}]}
            own |= {secret_name_key: TASK_SECRET, "optional": not items}
            return {name: each for name, each in holder.data.items() if name != key} | {
                "secret": own
            }
        return holder.data

    def _items(self, source: Fields, found: dict[str, bytes] | None) -> list[dict[str, Any]]:
        data, items = found or {}, []
        chosen = [(item.word("key", required=True), item.data) for item in source.children("items")]
        for key, item in chosen or [(key, {"path": key}) for key in data]:
            if key in data:
                self._sources.count_copy(len(data[key]), source)
                self.files.append(VolumeFile(f"volume-{len(self.files)}", data[key]))
                items.append(_with_modes(item) | {"key": self.files[-1].path})
            elif not source.flag("optional"):
                source.obstacle(f"has no key {key!r}", "items")
        if len(self.files) > MAX_FILES:
            raise source.error(f"the pod's volumes have more than the limit of {MAX_FILES:,} files")
        return items


def _with_modes(source: dict[str, Any]) -> dict[str, Any]:
    """YAML's `0755` arrives as text, and Kubernetes wants the number."""
    fixed = dict(source)
    for key in ("mode", "defaultMode"):
        if isinstance(mode := source.get(key), str) and re.fullmatch(r"0o?[0-7]{1,4}", mode):
            fixed[key] = int(mode, 8)
    if isinstance(items := source.get("items"), list):
        fixed["items"] = [_with_modes(each) if isinstance(each, dict) else each for each in items]
    return fixed
