"""Limits on the size of tasks. They are checked on submission, so that building one cannot fail."""

from collections.abc import Mapping

from ganger_jobs.manifests.fields import MAX_WORD_LENGTH, Fields
from ganger_jobs.manifests.spec import Container, JobSpec, Origin
from ganger_jobs.pods.expansion import references

MAX_WORD_BYTES = 128 * 2**10 - 1
"""Linux refuses to start a program with a longer argument or variable."""
MAX_TASK_BYTES = 2 * 2**20
MAX_JOB_BYTES = 256 * 2**20
_FIELD_BYTES = 64
_LISTS_OF_REPLICAS = {"TF_CONFIG", "WORKER_ADDRS"}
_FROM_THE_MANIFEST = {f"PET_RDZV_{name}" for name in ("BACKEND", "CONF", "ENDPOINT", "ID")}


def check_task_sizes(spec: JobSpec, groups: Mapping[str, Fields]) -> None:
    """Sizes are added up, not built: variables that refer to each other can double at each step."""
    total = 0
    injected = dict.fromkeys(_LISTS_OF_REPLICAS, 32 * len(spec.replicas))
    injected |= dict.fromkeys(_FROM_THE_MANIFEST, MAX_WORD_LENGTH)
    for group in spec.groups:
        pod, fields = group.pod, groups[group.type]
        marks = max(map(len, [*pod.labels.values(), *pod.annotations.values()]), default=0)
        size = len(pod.template) + sum(len(file.content) + len(file.path) for file in pod.files)
        for container in pod.init_containers + pod.containers:
            size += _container_size(container, max(marks, _FIELD_BYTES), injected, fields)
        if size > MAX_TASK_BYTES:
            what = "its commands, variables and files pass"
            raise fields.error(f"{what} the limit of {MAX_TASK_BYTES:,} bytes", "template")
        total += size * group.count
        if total > MAX_JOB_BYTES:
            what = "the commands, variables and files of all replicas pass"
            raise fields.error(f"{what} the limit of {MAX_JOB_BYTES:,} bytes", "replicas")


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
        return size

    def expanded(text: str) -> int:
        return len(text.encode()) + sum(sizes.get(name, 0) for name in references(text))

    total = sum(map(len, [*container.site_env.values(), *container.pre_stop]))
    for variable in container.env:
        if variable.origin is Origin.TEMPLATE:
            size = expanded(variable.value)
        else:
            size = field_size if variable.origin is Origin.FIELD else len(variable.value.encode())
        sizes[variable.name] = size
        total += checked(len(variable.name) + 1 + size, f"the variable {variable.name:.80}")
    sizes |= injected
    total += sum(checked(expanded(each.sub_path_template), "a mount") for each in container.mounts)
    return total + sum(checked(expanded(word), "an argument") for word in container.command)
