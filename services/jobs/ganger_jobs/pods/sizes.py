"""Limits on the size of tasks. They are checked on submission, so that building one cannot fail."""

from collections.abc import Mapping
from itertools import chain

from ganger.limits import MAX_WORD_BYTES
from ganger_jobs.documents.fields import MAX_WORD_LENGTH, Fields
from ganger_jobs.model.spec import Container, JobSpec, Origin
from ganger_jobs.pods.expansion import references

MAX_POD_BYTES = 2 * 2**20
"""The rest of `MAX_TASK_BYTES` is for its scripts and for what its framework adds."""
MAX_JOB_BYTES = 256 * 2**20
_FIELD_BYTES = 64
_FRAMING_BYTES = 8
_LISTS_OF_REPLICAS = {"TF_CONFIG", "WORKER_ADDRS"}
_FROM_THE_MANIFEST = {f"PET_RDZV_{name}" for name in ("BACKEND", "CONF", "ENDPOINT", "ID")}


def check_task_sizes(spec: JobSpec, groups: Mapping[str, Fields]) -> int:
    """Return their sum. They are not built: variables that refer to each other can double."""
    total = 0
    injected = dict.fromkeys(_LISTS_OF_REPLICAS, 32 * len(spec.replicas))
    injected |= dict.fromkeys(_FROM_THE_MANIFEST, MAX_WORD_LENGTH)
    for group in spec.groups:
        pod, fields = group.pod, groups[group.type]
        marks = max(map(_bytes, [*pod.labels.values(), *pod.annotations.values()]), default=0)
        size = _bytes(pod.template, *pod.directories, *pod.memory_directories)
        size += sum(len(file.content) + _bytes(file.path) for file in pod.files)
        if pod.template:
            size += _bytes(*chain(*pod.labels.items(), *pod.annotations.items()))
        for container in pod.init_containers + pod.containers:
            size += _container_size(container, max(marks, _FIELD_BYTES), injected, fields)
            size += _bytes(spec.path, container.working_directory or spec.working_directory)
        if size > MAX_POD_BYTES:
            what = "its commands, variables and files pass"
            raise fields.error(f"{what} the limit of {MAX_POD_BYTES:,} bytes", "template")
        total += size * group.count
        if total > MAX_JOB_BYTES:
            what = "the commands, variables and files of all replicas pass"
            raise fields.error(f"{what} the limit of {MAX_JOB_BYTES:,} bytes", "replicas")
    return total


def _bytes(*texts: str) -> int:
    return len("".join(texts).encode()) + _FRAMING_BYTES * len(texts)


def _container_size(
    container: Container, field_size: int, injected: Mapping[str, int], fields: Fields
) -> int:
    sizes: dict[str, int] = {}

    def checked(size: int, what: str) -> int:
        if size > MAX_WORD_BYTES:
            message = (
                f"{what} of container {container.name!r} is longer than {MAX_WORD_BYTES:,} bytes"
            )
            raise fields.error(message, "template")
        return size + _FRAMING_BYTES

    def expanded(text: str) -> int:
        return len(text.encode()) + sum(sizes.get(name, 0) for name in references(text))

    paths = chain(*((each.host_path, each.path, each.create_within) for each in container.mounts))
    total = _bytes(container.name, container.image, *container.pre_stop, *container.limits, *paths)
    total += _bytes(*chain(*container.site_env.items()))
    for variable in container.env:
        if variable.origin is Origin.TEMPLATE:
            size = expanded(variable.value)
        else:
            size = field_size if variable.origin is Origin.FIELD else len(variable.value.encode())
        sizes[variable.name] = size
        total += checked(
            len(variable.name.encode()) + 1 + size, f"the variable {variable.name:.80}"
        )
    sizes |= injected
    total += sum(checked(expanded(each.sub_path_template), "a mount") for each in container.mounts)
    return total + sum(checked(expanded(word), "an argument") for word in container.command)
