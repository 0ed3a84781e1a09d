"""Manifests as a client hands them over."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from ganger.errors import GangerError, Reason
from ganger.system.files import read_text
from ganger.v1.jobs_pb2 import ManifestFile

Manifest = Path | Mapping[str, Any] | ManifestFile | str
"""A file, a manifest as plain values, or YAML or JSON text."""

_FILE_SUFFIXES = (".yaml", ".yml", ".json", ".sbatch", ".slurm", ".sh")
_KUBERNETES_NAMES = {"vcores": "cpu", "gpu": "nvidia.com/gpu"}


def manifest_file(manifest: Manifest) -> ManifestFile:
    if isinstance(manifest, ManifestFile):
        return manifest
    if isinstance(manifest, Path):
        name = os.fsencode(manifest).decode(errors="backslashreplace")
        return ManifestFile(name=name, text=read_text(manifest))
    if not isinstance(manifest, str):
        return ManifestFile(name="manifest.json", text=json.dumps(manifest, ensure_ascii=False))
    if "\n" not in manifest and manifest.lower().endswith(_FILE_SUFFIXES):
        return manifest_file(Path(manifest))
    return ManifestFile(name="manifest", text=manifest)


def command_job(
    command: Sequence[str],
    *,
    name: str | None = None,
    replicas: int = 1,
    resources: Mapping[str, float] | None = None,
    retries: int = 0,
    partition: str | None = None,
    node_selector: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """The manifest of a gang that runs one command, with RANK, WORLD_SIZE and MASTER_ADDR set.

    `resources` are for each replica: "vcores", "memory" in MiB, "gpu", or a custom name.
    `node_selector` has the labels that its nodes must have.
    """
    if not command:
        raise GangerError(Reason.INVALID_ARGUMENT, "the command is empty")
    requests = {
        _KUBERNETES_NAMES.get(key, key): f"{amount:.15g}{'Mi' if key == 'memory' else ''}"
        for key, amount in (resources or {}).items()
    }
    container = {
        "name": "main",
        # In a manifest `$$` stands for `$`; this keeps each argument as it was typed.
        "command": [argument.replace("$", "$$") for argument in command],
        "resources": {
            "requests": requests,
            "limits": {key: requests[key] for key in requests.keys() - {"cpu"}},
        },
    }
    pod: dict[str, Any] = {"containers": [container]}
    if labels := {
        **(node_selector or {}),
        **({"ganger/partition": partition} if partition else {}),
    }:
        pod["nodeSelector"] = labels
    worker = {
        "replicas": replicas,
        "restartPolicy": "OnFailure" if retries else "Never",
        "template": {"spec": pod},
    }
    return {
        "apiVersion": "ganger/v1",
        "kind": "CommandJob",
        "metadata": {"name": name} if name else {"generateName": f"{_stem(command)}-"},
        "spec": {"runPolicy": {"backoffLimit": retries}, "replicaSpecs": {"Worker": worker}},
    }


def _stem(command: Sequence[str]) -> str:
    """`train` for `python train.py`: the script if there is one, or else the program."""
    scripts = (word for word in command if word.endswith((".py", ".sh")) and " " not in word)
    stem = PurePath(next(scripts, command[0])).stem.lower()
    return re.sub(r"[^a-z0-9]+", "-", stem).lstrip("-0123456789")[:30].rstrip("-") or "job"
