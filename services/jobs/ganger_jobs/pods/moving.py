"""Volumes on hosts that cannot mount.

A value that is wholly a path in a volume becomes the host's path for it. Whatever else would need a
mount is refused.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from ganger_jobs.documents.fields import Fields
from ganger_jobs.frameworks.network import TASK_DIR
from ganger_jobs.model.spec import Container, EnvVar, Origin
from ganger_jobs.pods.expansion import escape
from ganger_jobs.pods.sources import Sources
from ganger_jobs.pods.volumes import VolumeMount, VolumeReader, mount_line

_WHY = "the hosts here cannot make mount namespaces"
_USED_UNASKED = ("/tmp", "/var/tmp")
_FLAG = r"(?:--?[\w.-]+=)?"
_BENEATH = r"""(?:/[^\s:,;|&<>'"`]*)?"""


class MovingVolumeReader(VolumeReader):
    # A volume at /dev/shm only makes shared memory large, and the host's own already is.
    _scratch_left_alone = ("/dev/shm",)
    _has_memory_volumes = False

    def __init__(
        self, pod: Fields, sources: Sources, namespace: str, secret: Collection[EnvVar]
    ) -> None:
        super().__init__(pod, sources, namespace)
        self._secret = secret

    def apply(self, container: Container, fields: Fields, moved: Mapping[str, str]) -> Container:
        if container.read_only_root:
            context = fields.child("securityContext")
            context.obstacle(f"cannot be honoured: {_WHY}", "readOnlyRootFilesystem")
        mounts = self._mounts(container, fields)
        for each in mounts:
            _check(each)
        paths = {each.mount.path: each.mount.host_path for each in mounts}
        mover = _Mover(
            {**moved, **paths},
            moved.keys() - paths.keys(),
            fields,
            lambda size: self._sources.count_copy(size, fields),
        )
        if mover.has_work:
            container = mover.move_all(container, self._secret)
        for each in mounts:
            if each.mount.path != each.mount.host_path and container.command:
                _report(each, named=each.mount.path in mover.seen)
        to_make = (each.mount for each in mounts if each.mount.create_within)
        in_place = (replace(each, path=each.host_path) for each in to_make)
        return replace(container, mounts=tuple(in_place))


class _Mover:
    """Rewrites values, and remembers which paths it met.

    `reserved` are Kubeflow's own paths, which can mean nothing else even inside a longer value.
    """

    def __init__(
        self,
        paths: Mapping[str, str],
        reserved: Collection[str],
        fields: Fields,
        count_copy: Callable[[int], None],
    ) -> None:
        self.has_work = any(path != host_path for path, host_path in paths.items())
        self.seen: set[str] = set()
        self._paths, self._reserved = paths, reserved
        self._fields, self._count_copy = fields, count_copy
        choice = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
        self._whole = re.compile(rf"{_FLAG}(?:{choice}){_BENEATH}")
        start = r"(?:(?<![\w./~})*-])|(?<=file://)|(?<=:-))"
        self._anywhere = re.compile(rf"{start}(?:{choice})(?![\w-]|\.\w)")

    def move_all(self, container: Container, secret: Collection[EnvVar]) -> Container:
        return replace(
            container,
            command=self._words(container.command, "the command", template=True),
            env=tuple(self._variable(each, secret=each in secret) for each in container.env),
            working_directory=self._move(container.working_directory, "workingDir", False),
            pre_stop=self._words(container.pre_stop, "the preStop hook", template=False),
        )

    def _words(self, words: Sequence[str], what: str, *, template: bool) -> tuple[str, ...]:
        numbered = enumerate(words, 1)
        return tuple(self._move(word, f"word {n} of {what}", template) for n, word in numbered)

    def _variable(self, variable: EnvVar, *, secret: bool) -> EnvVar:
        if secret or variable.origin is Origin.FIELD:
            return variable
        template = variable.origin is Origin.TEMPLATE
        value = self._move(variable.value, f"the variable {variable.name}", template)
        return replace(variable, value=value)

    def _move(self, text: str, place: str, template: bool) -> str:
        whole = self._whole.fullmatch(text)

        def host_path(found: re.Match[str]) -> str:
            path, there = found[0], self._paths[found[0]]
            if there == path or (whole and "/" in text[: found.start()]):
                return path
            self.seen.add(path)
            if not whole and path not in self._reserved:
                cause = f"{_WHY}, and only a value that is wholly a path can be rewritten"
                self._fields.obstacle(f"{place} has {path} among other text: {cause}")
                return path
            self._count_copy(len(there))
            return escape(there) if template else there

        return self._anywhere.sub(host_path, text)


def _check(each: VolumeMount) -> None:
    mount = each.mount
    # Nobody else sees what a task does to its own copy of some files.
    if mount.read_only and not each.has_files:
        each.fields.obstacle(f"cannot be made read-only: {_WHY}")
    if mount.sub_path_template:
        each.fields.obstacle(f"cannot be honoured: {_WHY}", "subPathExpr")
    if mount.path in _USED_UNASKED and mount.host_path != mount.path:
        each.fields.obstacle(f"{mount.path} would still be the host's own: {_WHY}", "mountPath")


def _report(each: VolumeMount, *, named: bool) -> None:
    path, host_path = each.mount.path, each.mount.host_path
    own = host_path.startswith(TASK_DIR)
    place = "in the task's directory" if own else f"at {host_path}"
    where = f"{_WHY}, so this volume is {place}, not at {path}"
    if named:
        each.fields.warn(f"{where}: the command and variables now say so, but no file was changed")
    else:
        unnamed = "and no argument or variable names that path, so the program would not find it"
        each.fields.obstacle(f"{where}, {unnamed}" + ("" if own else f"; {mount_line(path)}"))
