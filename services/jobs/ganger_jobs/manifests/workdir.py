"""Makes a job run in a copy of the folder that `--workdir` or its annotation names.

The job is read as if it were submitted from that folder, and then moved into the copy.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ganger.runtimes import Runtime
from ganger.snapshots.listing import (
    ANNOTATION,
    HOST_PATH,
    IMAGE_PATH,
    POD_CONTAINER,
    POD_SIDECAR,
    WORKDIR,
)
from ganger_jobs.documents.fields import Fields
from ganger_jobs.model.spec import Container, JobSpec, Mount, ReplicaGroup
from ganger_jobs.model.workdirs import SentFolder
from ganger_jobs.pods.shell.commands import find_scripts
from ganger_jobs.pods.sources import Sources


class WorkdirsWanted(Exception):
    """The submitter has offered folders, and the manifests name some."""

    def __init__(self, annotations: list[str]) -> None:
        self.annotations = annotations


def ask_for_folders(documents: list[Fields], sources: Sources) -> None:
    options = sources.options
    if options.offer_workdirs and "" not in options.folders:
        named = dict.fromkeys(map(_annotation, documents))
        if wanted := [each for each in named if each and each not in options.folders]:
            raise WorkdirsWanted(wanted)


@contextmanager
def in_its_folder(document: Fields, sources: Sources) -> Iterator[None]:
    """Within the block, `sources.options` are those of this one job."""
    options, annotation = sources.options, _annotation(document)
    folder = options.folders.get("") or options.folders.get(annotation)
    if folder is not None:
        sources.options = replace(options, folder=folder, working_directory=folder.source)
    elif annotation and document.notes.to_run:
        why = "--chdir excludes it, and older clients do not send folders"
        place = f"metadata.annotations.{ANNOTATION}"
        raise document.error(f"the folder {annotation[:200]!r} was not sent: {why}", place)
    try:
        yield
    finally:
        sources.options = options


def with_workdir(spec: JobSpec, folder: SentFolder, document: Fields) -> JobSpec:
    def move(group: ReplicaGroup) -> ReplicaGroup:
        pod, main = group.pod, group.pod.containers[0]

        def moved(container: Container) -> Container:
            if container.name in (POD_CONTAINER, POD_SIDECAR):
                raise document.error(f"with --workdir, no container may be named {container.name}")
            return _moved(container, container is main, spec.runtime, folder, document)

        containers, inits = map(moved, pod.containers), map(moved, pod.init_containers)
        return replace(
            group, pod=replace(pod, containers=(*containers,), init_containers=(*inits,))
        )

    groups = tuple(map(move, spec.groups))
    path = ":".join(filter(None, [spec.path, HOST_PATH])) if spec.runtime is Runtime.PROCESS else ""
    return replace(spec, groups=groups, snapshot=folder.id, working_directory="", path=path)


def _annotation(document: Fields) -> str:
    metadata = document.data.get("metadata")
    marks = metadata.get("annotations") if isinstance(metadata, dict) else None
    for key, value in marks.items() if isinstance(marks, dict) else ():
        if str(key).strip().lower() == ANNOTATION and value is not None:
            return str(value).strip()
    return ""


def _moved(
    container: Container, is_main: bool, runtime: Runtime, folder: SentFolder, document: Fields
) -> Container:
    in_image = runtime is not Runtime.PROCESS and bool(container.image)
    top, given = IMAGE_PATH if in_image else WORKDIR, container.working_directory
    start = posixpath.join(folder.source, given)
    if (within := folder.relative(start)) is None and is_main:
        document.warn(f"the job starts in its copy of {folder.source}, not in {given}")
        start, within = folder.source, ""
    # A sidecar's image knows best where it starts.
    keeps_own = within is None or (in_image and not is_main and not given)
    command = container.command
    for path in {each.path for each in find_scripts(command, "").scripts if folder.has(each.path)}:
        alone = re.compile(rf"(?<![\w./-]){re.escape(path)}(?![\w./-])")
        copy = f"{top}{folder.relative(path)}".replace("\\", "\\\\")
        command = tuple(alone.sub(copy, word) for word in command)
    # What is still named by its full path is not in the snapshot, and is kept as any script is.
    named = {each.path for each in find_scripts(command, "").scripts}
    scripts = (
        replace(each, in_snapshot=bool(folder.relative(each.path)) and each.path not in named)
        for each in container.scripts
    )
    mounts = [each for each in container.mounts if each != Mount(folder.source, folder.source)]
    if runtime is not Runtime.KUBERNETES and (in_image or container.needs_namespace):
        mounts.append(Mount(WORKDIR, top))
    return replace(
        container,
        command=command,
        working_directory=given if keeps_own else f"{top}{within}",
        site_env=container.site_env | {"GANGER_WORKDIR": top},
        scripts=tuple(scripts),
        mounts=tuple(mounts),
    )
