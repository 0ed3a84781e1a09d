"""Lays out one container's mounts, in a mount namespace that this process has just made.

Every path is opened with the user's rights, and the kernel is given only descriptors, so a link
that is swapped meanwhile leads nowhere new. All sources are first staged, so that no mount can hide
another's. A mount point that the host lacks is made in a *stand-in*: a directory that covers the
nearest one that exists, and has each of its entries mounted in it.
"""

# ruff: noqa: PTH102, PTH103, PTH110, PTH112, PTH115, PTH118, PTH120, PTH123
import contextlib
import errno
import os
import stat
from collections.abc import Sequence

from ganger_agent.keeper.system import mounting
from ganger_agent.keeper.system.mounting import Rights, is_within, open_path

_SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")
_KERNELS = ("/dev", "/proc", "/sys")


class Layout:
    """One container's mounts, which are first staged and then put in their places."""

    def __init__(
        self, rights: Rights, staging: str, task_directory: str, users_own: Sequence[str]
    ) -> None:
        """The current directory must be /proc/self/fd, where a descriptor's number is its path.

        `staging` is any directory that only the agent can change. `users_own` are the home and the
        working directory, where new files must reach the host, and so no stand-in will do.
        """
        self._rights = rights
        self._task_directory = task_directory
        self._needed = [os.path.realpath(path) for path in (*users_own, task_directory)]
        self._writable = [path for path in self._needed[:-1] if path not in ("/", *_SCRATCH)]
        self._stand_ins: set[str] = set()
        """With the directories that have been made in them."""
        self._to_seal: list[int] = []
        self._slots = 0
        with rights.raised():
            self._mount_memory(staging, "mode=700")
            self._staging = open_path(staging)
            self._mount("none", self._staging, mounting.UNBINDABLE)

    def stage(self, source: int, *, read_only: bool = False) -> int:
        """Return a mount of its own for an open path, which this closes."""
        try:
            name = self._slot(directory=stat.S_ISDIR(os.fstat(source).st_mode))
            self._bind(source, self._open_slot(name))
        finally:
            os.close(source)
        staged = self._open_slot(name)
        if read_only:
            self.seal(os.readlink(str(staged)))
        return staged

    def stage_file(self, content: bytes, mode: int, *, read_only: bool = False) -> int:
        folder = self.stage_memory()
        file = os.open("file", os.O_WRONLY | os.O_CREAT, mode, dir_fd=folder)
        with open(file, "wb") as writer:
            writer.write(content)
        return self.stage(os.open("file", os.O_PATH, dir_fd=folder), read_only=read_only)

    def seal(self, top: str) -> None:
        """Make every mount from here down read-only. Call it before anything is placed."""
        staging = os.readlink(str(self._staging))
        spared = (*_KERNELS, staging) if top == "/" else ()

        def reach(path: str) -> int:
            if any(is_within(path, other) for other in spared):
                raise OSError(errno.EACCES, "it stays as it is")
            if is_within(path, staging):
                return os.open(path[len(staging) + 1 :], os.O_PATH, dir_fd=self._staging)
            return os.open(path, os.O_PATH)

        mounting.seal(top, reach, self._seal_one, "..")

    def place(self, staged: int, path: str) -> None:
        path = os.path.realpath(path)
        if path == "/" or is_within(path, "/proc"):
            raise OSError(errno.EPERM, f"nothing can be mounted at {path}")
        directory = stat.S_ISDIR(os.fstat(staged).st_mode)
        if not os.path.exists(path):
            self._make_point(path, directory=directory)
        point = open_path(path)
        if stat.S_ISDIR(os.fstat(point).st_mode) != directory:
            raise OSError(errno.ENOTDIR, "one is a file and the other a directory")
        self._mount(str(staged), point, mounting.MOVE)
        os.close(point)
        self._writable.append(path)

    def finish(self) -> None:
        # What was written to a stand-in would be lost in silence.
        for stand_in in self._to_seal:
            self._seal_one(stand_in)
        with self._rights.raised():
            mounting.unmount(str(self._staging))

    def _make_point(self, path: str, *, directory: bool) -> None:
        above = os.path.dirname(path)
        while not os.path.exists(above):
            above = os.path.dirname(above)
        if above not in self._stand_ins:
            if any(is_within(above, place) for place in self._writable):
                with contextlib.suppress(OSError):
                    _make(path, directory=directory)
                    return
            self._cover(above)
        _make(path, directory=directory)
        while (path := os.path.dirname(path)) != above:
            self._stand_ins.add(path)

    def _cover(self, path: str) -> None:
        stand_in = self._stage_scratch() if path in _SCRATCH else self.stage_memory()
        if path not in _SCRATCH:
            self._to_seal.append(stand_in)
        for name, kind in self._entries(path).items():
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self._copy_entry(os.path.join(path, name), kind, stand_in)
        point = open_path(path)
        self._mount(str(stand_in), point, mounting.MOVE)
        os.close(point)
        if path == "/":
            here = os.open(".", os.O_PATH)
            with self._rights.raised():
                os.fchdir(stand_in)
                os.chroot(".")
                os.fchdir(here)
        self._stand_ins.add(path)

    def _entries(self, path: str) -> dict[str, int]:
        """Of one that the user may only pass through, those that lead to the user's own."""
        beneath = (each for each in self._needed if is_within(each, path) and each != path)
        names = {each[len(path) :].lstrip("/").partition("/")[0] for each in beneath}
        kinds = {name: stat.S_IFDIR for name in names if os.path.isdir(f"{path}/{name}/.")}
        with contextlib.suppress(PermissionError), os.scandir(path) as listing:
            for entry in listing:
                other = stat.S_IFDIR if entry.is_dir(follow_symlinks=False) else stat.S_IFREG
                kinds[entry.name] = stat.S_IFLNK if entry.is_symlink() else other
        return kinds

    def _copy_entry(self, path: str, kind: int, stand_in: int) -> None:
        name = path.rpartition("/")[2]
        if kind == stat.S_IFLNK:
            os.symlink(os.readlink(path), name, dir_fd=stand_in)
            return
        source = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            _make_entry(name, stand_in, directory=kind == stat.S_IFDIR)
            self._bind(source, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=stand_in))
        finally:
            os.close(source)

    def _stage_scratch(self) -> int:
        """Temporary files can be large, so they go to the disk if the task has a place there."""
        folder = f"{self._task_directory}/scratch-{os.urandom(4).hex()}"
        try:
            os.mkdir(folder, 0o700)
        except OSError:
            return self.stage_memory()
        return self.stage(open_path(folder))

    def stage_memory(self) -> int:
        name = self._slot(directory=True)
        slot = self._open_slot(name)
        with self._rights.raised():
            self._mount_memory(str(slot), "mode=755")
        os.close(slot)
        return self._open_slot(name)

    def _slot(self, *, directory: bool) -> str:
        self._slots += 1
        _make_entry(str(self._slots), self._staging, directory=directory)
        return str(self._slots)

    def _open_slot(self, name: str) -> int:
        return os.open(name, os.O_PATH, dir_fd=self._staging)

    def _bind(self, source: int, point: int) -> None:
        try:
            self._mount(str(source), point, mounting.BIND | mounting.RECURSIVE)
        finally:
            os.close(point)

    def _seal_one(self, point: int) -> None:
        self._mount("none", point, mounting.sealing_flags(point))

    def _mount(self, source: str, point: int, flags: int) -> None:
        with self._rights.raised():
            mounting.mount(source, str(point), flags)

    def _mount_memory(self, target: str, options: str) -> None:
        mount_memory(target, self._rights, options)


def mount_memory(target: str, rights: Rights, options: str) -> None:
    """An empty file system that is the user's. The rights must be raised."""
    options = f"uid={rights.uid},gid={rights.gid},{options}"
    mounting.mount("tmpfs", target, mounting.NO_SUID | mounting.NO_DEVICES, "tmpfs", options)


def _make(path: str, *, directory: bool) -> None:
    os.makedirs(path if directory else os.path.dirname(path), exist_ok=True)
    if not directory:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


def _make_entry(name: str, parent: int, *, directory: bool) -> None:
    if directory:
        os.mkdir(name, dir_fd=parent)
    else:
        os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent))
