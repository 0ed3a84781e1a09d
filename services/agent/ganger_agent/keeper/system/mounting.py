"""The system calls for mounts and namespaces, and whose rights they are made with."""

# ruff: noqa: PTH103, PTH112, PTH123
import contextlib
import ctypes
import errno
import os
import re
from collections.abc import Callable, Iterator

from ganger_agent.keeper.wire import Message

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
READ_ONLY, NO_SUID, NO_DEVICES, REMOUNT = 0x1, 0x2, 0x4, 0x20
BIND, MOVE, RECURSIVE, UNBINDABLE, SLAVE = 0x1000, 0x2000, 0x4000, 0x20000, 0x80000
_OUT_OF_REACH = (errno.EACCES, errno.EINVAL, errno.ENOENT, errno.ENOTCONN, errno.ESTALE)
_DETACH = 2
_PR_SET_NO_NEW_PRIVS = 38
_OCTAL = re.compile(rb"\\([0-7]{3})")
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    names = [os.fsencode(source), os.fsencode(target), kind.encode() or None]
    _check(_libc.mount(*names, ctypes.c_ulong(flags), options.encode() or None))


def unmount(target: str) -> None:
    _check(_libc.umount2(os.fsencode(target), _DETACH))


def enter(namespace: int) -> None:
    _check(_libc.setns(namespace, 0))


def forbid_new_privileges() -> None:
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def unshare_mounts() -> None:
    """The host's later mounts still arrive, as an automounter's must. None goes the other way."""
    _check(_libc.unshare(NEW_MOUNTS))
    mount("none", "/", RECURSIVE | SLAVE)


def unshare_users() -> None:
    """Gain the right to mount, until the next exec, and stay the same user."""
    uid, gid = os.geteuid(), os.getegid()
    _check(_libc.unshare(NEW_USERS))
    settings = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, line in settings.items():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(line.encode())


class Rights:
    """From now on this process reaches files as the task's user. Root's rights are for mounting."""

    def __init__(self, account: Message | None) -> None:
        self._borrowed = account is not None
        if account is not None:
            os.setgroups(account["groups"])
            os.setegid(account["gid"])
            os.seteuid(account["uid"])
        self.uid, self.gid = os.geteuid(), os.getegid()

    @contextlib.contextmanager
    def raised(self) -> Iterator[None]:
        if not self._borrowed:
            yield
            return
        os.seteuid(0)
        try:
            yield
        finally:
            os.seteuid(self.uid)


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(f"{directory.rstrip('/')}/")


def source_of(path: str, mounts: dict[str, str]) -> str:
    """The host's path for one beneath a mount; else empty. `mounts` has sources by target."""
    sources = {os.path.normpath(target): source for target, source in mounts.items()}
    point = max((each for each in sources if is_within(path, each)), key=len, default="")
    return point and sources[point] + path[len(point.rstrip("/")) :]


def sealing_flags(point: int) -> int:
    """The flags that make an open mount read-only. A remount clears any that it leaves out."""
    kept = os.fstatvfs(point).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    return REMOUNT | BIND | READ_ONLY | kept


def seal(top: str, reach: Callable[[str], int], seal_one: Callable[[int], None], proc: str) -> None:
    """Make every mount from `top` down read-only, but for those that `reach` does not open."""
    with open(f"{proc}/mountinfo", "rb") as table:
        escaped = [line.split()[4] for line in table]
    paths = (os.fsdecode(_OCTAL.sub(lambda code: bytes([int(code[1], 8)]), e)) for e in escaped)
    for path in {top, *(path for path in paths if is_within(path, top))}:
        try:
            point = reach(path)
            try:
                seal_one(point)
            finally:
                os.close(point)
        except OSError as error:
            # A later mount covers it, or it is closed to the user: nor can the task reach it.
            if path == top or error.errno not in _OUT_OF_REACH:
                raise


def open_path(path: str) -> int:
    """Only the first way makes an automounter mount it."""
    try:
        return os.open(path, os.O_PATH | os.O_DIRECTORY)
    except NotADirectoryError:
        return os.open(path, os.O_PATH)


def make_source(mount: Message) -> None:
    """Make the "source" if it is missing and its "create_within" is not."""
    source = mount["source"]
    if os.path.lexists(source) or not os.path.isdir(mount["create_within"]):
        return
    if mount["create_file"]:
        os.close(os.open(source, os.O_WRONLY | os.O_CREAT, 0o644))
    else:
        os.makedirs(source, exist_ok=True)
