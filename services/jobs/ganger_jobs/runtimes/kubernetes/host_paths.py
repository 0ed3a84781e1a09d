"""Keeps a `hostPath` within the folder that the site file allows.

The kubelet follows links in a volume's path, and a user who can write to the folder can make some.
It keeps a `subPath` within its volume. So the volume becomes the folder, and the rest a `subPath`.
"""

import posixpath
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from ganger_jobs.documents.fields import Fields
from ganger_jobs.pods.expansion import escape


def confine(spec: dict[str, Any], pod: Fields, allowed: Sequence[str]) -> None:
    """Replaces the parts of `spec` that change. The policy refuses paths that are not allowed."""
    beneath: dict[str, str] = {}
    for position, volume in enumerate(pod.children("volumes")):
        if not volume.has("hostPath"):
            continue
        source = volume.child("hostPath")
        path = PurePosixPath(source.text("path", required=True))
        folders = [each for each in map(PurePosixPath, allowed) if path.is_relative_to(each)]
        folder = max(folders, key=lambda each: len(each.parts), default=path)
        if folder == path or PurePosixPath("/") in folders:
            continue
        if source.text("type") == "FileOrCreate":
            source.obstacle(f"needs the site file's `hostPaths` to list {path} itself", "type")
        beneath[volume.text("name")] = str(path.relative_to(folder))
        spec["volumes"][position] = volume.data | {"hostPath": {"path": str(folder)}}
    for container in (*spec["containers"], *spec["initContainers"]) if beneath else ():
        mounts = container.get("volumeMounts") or ()
        container["volumeMounts"] = [_within(m, beneath.get(str(m.get("name")))) for m in mounts]


def _within(mount: dict[str, Any], path: str | None) -> dict[str, Any]:
    if path is None:
        return mount
    key, path = ("subPathExpr", escape(path)) if mount.get("subPathExpr") else ("subPath", path)
    return mount | {key: posixpath.join(path, str(mount.get(key) or "")).rstrip("/")}
