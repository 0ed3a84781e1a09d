"""Volumes on hosts. Each is a directory there, which the agent mounts where the manifest says."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ganger_jobs.documents.fields import Fields
from ganger_jobs.documents.resources import read_quantity
from ganger_jobs.frameworks.network import TASK_DIR
from ganger_jobs.model.spec import Container, Mount, VolumeFile
from ganger_jobs.pods.expansion import references
from ganger_jobs.pods.sources import ITEM_BYTES, SourceKind, Sources

MAX_MOUNTS = 100
MAX_FILES = 1_000
_MAX_MEMORY_BYTES = 2**62
_FILE_SOURCES = {
    "configMap": (SourceKind.CONFIG_MAP, "name"),
    "secret": (SourceKind.SECRET, "secretName"),
}
_HOST_PATH_TYPES = (
    *("DirectoryOrCreate", "Directory", "FileOrCreate", "File"),
    *("Socket", "CharDevice", "BlockDevice"),
)


class VolumeMount(NamedTuple):
    fields: Fields
    mount: Mount
    has_files: bool
    """Whether the volume is the task's own copy of a config map or a secret."""


class VolumeReader:
    """Reads one pod's volumes, and collects what they need in the task's directory."""

    _scratch_left_alone: tuple[str, ...] = ()
    """Where an `emptyDir` is not mounted."""
    _has_memory_volumes = True

    def __init__(self, pod: Fields, sources: Sources, namespace: str) -> None:
        self.directories: dict[str, None] = {}
        self.memory_directories: dict[str, int] = {}
        self.files: list[VolumeFile] = []
        self._sources = sources
        self._namespace = namespace
        self._volumes: dict[str, Fields] = {}
        self._roots: dict[str, str | None] = {}
        for volume in pod.children("volumes"):
            name = volume.word("name", required=True)
            volume.skip(*volume.data)  # A volume matters only if it is mounted.
            if self._volumes.setdefault(name, volume) is not volume:
                volume.obstacle(f"another volume is named {name!r} too", "name")

    def apply(self, container: Container, fields: Fields, moved: Mapping[str, str]) -> Container:
        """The container with its mounts. `moved` has those that Kubeflow would add."""
        if not (moved or fields.has("volumeMounts")):
            return container
        mounts = {each.mount.path: each.mount for each in self._mounts(container, fields)}
        texts = [*container.command, *container.pre_stop, *(each.value for each in container.env)]
        isolated = replace(container, mounts=tuple(mounts.values())).needs_namespace
        for path, host_path in moved.items():
            if isolated or any(path in text for text in texts):
                mounts.setdefault(path, Mount(host_path, path))
                isolated = True
        if not isolated:
            return replace(container, mounts=tuple(m for m in mounts.values() if m.create_within))
        # The submitter's directory has the job's code, so an `emptyDir` at /tmp must not hide it.
        start = self._sources.options.working_directory
        above = [path for path in mounts if is_within(start, path)]
        hidden = above and mounts[max(above, key=len)].host_path.startswith(TASK_DIR)
        if hidden and is_within(container.working_directory or start, start):
            mounts.setdefault(start, Mount(start, start))
        return replace(container, mounts=tuple(mounts.values()))

    def _mounts(self, container: Container, fields: Fields) -> list[VolumeMount]:
        entries = fields.children("volumeMounts")
        if len(entries) > MAX_MOUNTS:
            raise fields.error(f"has more than the limit of {MAX_MOUNTS} mounts", "volumeMounts")
        found: dict[str, VolumeMount] = {}
        for each in filter(None, (self._mount(entry, container) for entry in entries)):
            if found.setdefault(each.mount.path, each) is not each:
                each.fields.obstacle("another volume is mounted there too", "mountPath")
        return list(found.values())

    def _mount(self, entry: Fields, container: Container) -> VolumeMount | None:
        name = entry.word("name", required=True)
        path = _absolute(entry.word("mountPath", required=True))
        read_only = entry.flag("readOnly")
        sub_path, template = _relative(entry, "subPath"), _relative(entry, "subPathExpr")
        _check_mount(entry, path, container)
        volume = self._volumes.get(name)
        if volume is None:
            entry.obstacle(f"the pod has no volume named {name!r}", "name")
            return None
        kinds = [key for key in volume.data if key != "name" and volume.has(key)] or ["emptyDir"]
        if len(kinds) > 1:
            volume.obstacle(f"can be only one of {', '.join(kinds)}")
        kind, source = kinds[0], volume.child(kinds[0])
        if kind == "emptyDir" and path in self._scratch_left_alone:
            source.skip("medium")
            return None
        mount = self._source(name, kind, source, path)
        if mount is None:
            return None
        has_files = kind in _FILE_SOURCES and mount.host_path.startswith(TASK_DIR)
        read_only = read_only or has_files or source.flag("readOnly")
        mount = replace(mount, read_only=read_only, sub_path_template=template)
        if sub_path or template:
            mount = replace(
                mount,
                host_path=posixpath.normpath(posixpath.join(mount.host_path, sub_path)),
                create_within="" if has_files else mount.create_within or mount.host_path,
            )
        return VolumeMount(entry, mount, has_files)

    def _source(self, name: str, kind: str, source: Fields, path: str) -> Mount | None:
        """The whole volume at this path, if it can have a directory on the host."""
        site = self._sources.site
        if path in site.mounts and not self._is_tasks_own(kind, source):
            source.skip(*source.data)
            return Mount(site.mounts[path], path)
        if kind == "hostPath":
            return _host_path(source, path)
        if name not in self._roots:
            self._roots[name] = self._root(kind, source, path)
        root = self._roots[name]
        return None if root is None else Mount(root, path)

    def _is_tasks_own(self, kind: str, source: Fields) -> bool:
        """Then no shared directory may stand in for it."""
        if kind in _FILE_SOURCES:
            of_kind, name_key = _FILE_SOURCES[kind]
            return self._sources.has(of_kind, self._namespace, source.word(name_key))
        return kind == "emptyDir"

    def _root(self, kind: str, source: Fields, path: str) -> str | None:
        if kind == "emptyDir":
            return self._empty_directory(source)
        if kind in _FILE_SOURCES:
            return self._files(source, *_FILE_SOURCES[kind])
        source.skip(*source.data)
        if kind == "persistentVolumeClaim":
            name = source.word("claimName", required=True)
            if name not in self._sources.site.claims:
                line = f"add a line like `claims: {{{name}: {path}}}` to the site file"
                source.obstacle(f"no host path is known for the claim {name!r}: {line}")
            return self._sources.site.claims.get(name)
        source.obstacle(f"plain hosts cannot mount this kind of volume; {mount_line(path)}")
        return None

    def _empty_directory(self, source: Fields) -> str:
        root = self._own_directory()
        if source.word("medium") and self._has_memory_volumes:
            size = read_quantity(source, "sizeLimit") if source.has("sizeLimit") else 0
            inside = root.removeprefix(f"{TASK_DIR}/")
            self.memory_directories[inside] = int(min(size, _MAX_MEMORY_BYTES))
        return root

    def _files(self, source: Fields, kind: SourceKind, name_key: str) -> str | None:
        data = self._sources.find(kind, self._namespace, source, name_key)
        items, executable = source.children("items"), _is_executable(source, "defaultMode")
        root = self._own_directory()
        chosen = [] if items else [(source, key, key, executable) for key in data or {}]
        for item in items:
            runs = _is_executable(item, "mode") if item.has("mode") else executable
            key, path = item.word("key", required=True), item.word("path", required=True)
            if data is not None and key in data:
                chosen.append((item, key, path, runs))
            elif data is not None and not source.flag("optional"):
                item.obstacle(f"the {kind} has no key {key!r}", "key")
        if len(self.files) + len(chosen) > MAX_FILES:
            raise source.error(f"the pod's volumes have more than the limit of {MAX_FILES:,} files")
        for fields, key, path, runs in chosen:
            if not _stays_inside(path) or not posixpath.normpath(path).strip("."):
                raise fields.error(f"{path!r} is not the path of a file inside the volume")
            inside = posixpath.normpath(f"{root.removeprefix(f'{TASK_DIR}/')}/{path}")
            self.directories[posixpath.dirname(inside)] = None
            self.files.append(VolumeFile(inside, (data or {})[key], runs))
            self._sources.count_copy(len(self.files[-1].content) + len(inside) + ITEM_BYTES, fields)
        return root if data is not None or source.flag("optional") else None

    def _own_directory(self) -> str:
        directory = f"volumes/{len(self._roots)}"
        self.directories[directory] = None
        return f"{TASK_DIR}/{directory}"


class ImageVolumeReader(VolumeReader):
    """An image has nothing of the host, so every mount is made. The agent gives it a /dev/shm."""

    _scratch_left_alone = ("/dev/shm",)
    _has_memory_volumes = False

    def apply(self, container: Container, fields: Fields, moved: Mapping[str, str]) -> Container:
        mounts = {path: Mount(host_path, path) for path, host_path in moved.items()}
        mounts |= {each.mount.path: each.mount for each in self._mounts(container, fields)}
        return replace(container, mounts=tuple(mounts.values()))


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(f"{directory.rstrip('/')}/")


def mount_line(path: str) -> str:
    return f"once the hosts have it at {path}, add `mounts: {{{path}: {path}}}` to the site file"


def _check_mount(entry: Fields, path: str, container: Container) -> None:
    # A read-only mount is so throughout, and the host's later mounts reach the task.
    entry.skip("recursiveReadOnly")
    if entry.word("mountPropagation") == "Bidirectional":
        entry.obstacle("a task's own mounts never reach the host", "mountPropagation")
    if path == "/" or is_within(path, "/proc"):
        entry.obstacle(f"nothing can be mounted at {path}", "mountPath")
    if entry.word("subPath") and entry.word("subPathExpr"):
        entry.obstacle("has both subPath and subPathExpr")
    for name in references(entry.word("subPathExpr")):
        if all(name != variable.name for variable in container.env):
            entry.obstacle(f"the container's env has no variable {name}", "subPathExpr")


def _host_path(source: Fields, path: str) -> Mount:
    written, kind = source.word("path", required=True), source.choice("type", _HOST_PATH_TYPES)
    if not written.startswith("/"):
        source.obstacle("must be an absolute path", "path")
    mount = Mount(_absolute(written), path)
    if kind == "FileOrCreate":
        return replace(mount, create_within=posixpath.dirname(mount.host_path), create_file=True)
    # With no type, Kubernetes makes a missing directory too, since it needs something to mount.
    if kind == "DirectoryOrCreate" or (kind is None and mount.needs_namespace):
        return replace(mount, create_within="/")
    return mount


def _absolute(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def _stays_inside(path: str) -> bool:
    return not path.startswith("/") and ".." not in path.split("/") and path.isprintable()


def _relative(fields: Fields, key: str) -> str:
    path = fields.word(key)
    if not _stays_inside(path):
        fields.obstacle("must be a relative path without `..`", key)
    return path


def _is_executable(fields: Fields, key: str) -> bool:
    """Whether a file mode lets its owner run it. YAML's `0755` arrives as text."""
    written = fields.raw(key)
    if isinstance(written, str) and re.fullmatch(r"0o?[0-7]{1,4}", written):
        return bool(int(written, 8) & 0o100)
    return bool((fields.integer(key) or 0) & 0o100)
