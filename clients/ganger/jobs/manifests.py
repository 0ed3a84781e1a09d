"""Manifests as a client hands them over."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from decimal import Decimal
from pathlib import Path, PurePath
from typing import IO, Any

from ganger.errors import invalid, refusal
from ganger.system.files import manifests_in, read_text
from ganger.v1.jobs_pb2 import ManifestFile
from ganger.values import arguments
from ganger.values.arguments import Command, PathName, Resources, Word

Manifest = PathName | IO[Any] | Mapping[str, Any] | ManifestFile | bytes
"""A file or a folder of them, a manifest as plain values, or YAML or JSON text."""

_FILE_SUFFIXES = (".yaml", ".yml", ".json", ".sbatch", ".slurm", ".sh")
_KUBERNETES_NAMES = {"vcores": "cpu", "gpu": "nvidia.com/gpu"}


def manifest_files(given: Iterable[object]) -> list[ManifestFile]:
    """Each of these is a manifest, or a collection of them."""
    files: list[ManifestFile] = []
    for each in given:
        for manifest in [each] if each is None or hasattr(each, "read") else arguments.items(each):
            if (path := _path_in(manifest)) is not None and os.path.isdir(path):  # noqa: PTH112
                files += map(manifest_file, manifests_in(path))
            else:
                files.append(manifest_file(manifest))
    return files


def manifest_file(manifest: object) -> ManifestFile:
    if isinstance(manifest, ManifestFile):
        return manifest
    if (path := _path_in(manifest)) is not None:
        name = os.fsencode(path).decode(errors="backslashreplace")
        return ManifestFile(name=name, text=read_text(path))
    if isinstance(manifest, Mapping):
        return ManifestFile(name="manifest.json", text=_as_json(manifest))
    try:
        text = manifest.read() if hasattr(manifest, "read") else manifest
        text = text.decode("utf-8-sig") if isinstance(text, bytes) else text
    except (OSError, ValueError) as error:
        raise invalid(f"cannot read one of the manifests: {error}") from None
    if not isinstance(text, str):
        raise refusal("each of manifests", "a path, a dictionary or YAML text", manifest)
    return ManifestFile(name="manifest", text=arguments.text("manifests", text))


def _path_in(manifest: object) -> Path | None:
    is_path = isinstance(manifest, os.PathLike)
    if isinstance(manifest, str) and "\n" not in manifest:
        # Unlike Path's, this `exists` takes a manifest's long line without raising.
        exists = os.path.exists(os.path.expanduser(manifest))  # noqa: PTH110, PTH111
        is_path = exists or manifest.lower().endswith(_FILE_SUFFIXES)
    return arguments.path("each of manifests", manifest) if is_path else None


def _as_json(manifest: Mapping[str, Any]) -> str:
    try:
        text = json.dumps(manifest, ensure_ascii=False, allow_nan=False, default=_json_value)
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid(f"one of the manifests cannot be written as JSON: {error}") from None
    return arguments.text("manifests", text)


def _json_value(value: object) -> object:
    if isinstance(value, os.PathLike | Decimal):
        return arguments.word("a value in manifests", value)
    if isinstance(value, Mapping):
        return dict(value)
    if (plain := arguments.plain(value)) is not value:
        return plain
    if isinstance(value, Iterable) and not isinstance(value, bytes | Set):
        return list(value)
    raise refusal("a value in manifests", "text, a number, a list or a dictionary", value)


def command_job(
    command: Command,
    *,
    name: str | None = None,
    replicas: int = 1,
    resources: Resources | None = None,
    retries: int = 0,
    partition: str | None = None,
    node_selector: Mapping[str, Word] | None = None,
) -> dict[str, Any]:
    """The manifest of a gang that runs one command, with RANK, WORLD_SIZE and MASTER_ADDR set.

    `command` is a list of arguments, or one line as for a shell. `resources` are for each replica:
    "vcores" (1), "memory" in MiB or like "8Gi", "gpu", or a custom name. `node_selector` has the
    labels that its nodes must have.
    """
    words = arguments.command("command", command)
    stem = _stem(command.split() if isinstance(command, str) else words)
    name, partition = arguments.text("name", name), arguments.text("partition", partition)
    replicas = arguments.whole("replicas", replicas, least=1)
    retries = arguments.whole("retries", retries)
    requests = {
        _KUBERNETES_NAMES.get(key, key): f"{amount:.15g}{'Mi' if key == 'memory' else ''}"
        for key, amount in ({"vcores": 1} | arguments.resources("resources", resources)).items()
    }
    container = {
        "name": "main",
        # In a manifest `$$` stands for `$`; this keeps each argument as it was typed.
        "command": [argument.replace("$", "$$") for argument in words],
        "resources": {
            "requests": requests,
            "limits": {key: requests[key] for key in requests.keys() - {"cpu"}},
        },
    }
    pod: dict[str, Any] = {"containers": [container]}
    if labels := {
        **arguments.mapping("node_selector", node_selector),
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
        "metadata": {"name": name} if name else {"generateName": f"{stem}-"},
        "spec": {"runPolicy": {"backoffLimit": retries}, "replicaSpecs": {"Worker": worker}},
    }


def _stem(command: Sequence[str]) -> str:
    """`train` for `python train.py`: the script if there is one, or else the program."""
    scripts = (word for word in command if word.endswith((".py", ".sh")) and " " not in word)
    stem = PurePath(next(scripts, command[0])).stem.lower()
    return re.sub(r"[^a-z0-9]+", "-", stem).lstrip("-0123456789")[:30].rstrip("-") or "job"
