"""Keeps a container from the host's ssh server and ssh files. All here has the user's rights."""

# ruff: noqa: PTH102, PTH103, PTH112, PTH113, PTH123
import contextlib
import os
from collections.abc import Iterator

from ganger_agent.keeper.mounts.layout import Layout
from ganger_agent.keeper.system.mounting import is_within, open_path
from ganger_agent.keeper.wire import Message

_PROGRAMS = ("ssh", "sshd", "service", "systemctl")
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Scripts name these outright, since their images have them.
_SERVERS = ("/usr/sbin/sshd", "/etc/init.d/ssh", "/etc/init.d/sshd")
_MAX_COPIED_BYTES = 16 * 2**20


def stage_ssh(layout: Layout, program: Message, task: str) -> Iterator[tuple[str, int]]:
    """Each path to cover, with the mount for it. `task` is the task's directory."""
    sets_up = os.path.isfile(f"{task}/bin/sshd")
    targets = dict.fromkeys(map(os.path.realpath, _SERVERS), "sshd") if sets_up else {}
    for name in _PROGRAMS:
        if not os.path.isfile(f"{task}/bin/{name}"):
            continue
        folders = f"{program['env'].get('PATH', '')}:{_USUAL_PATH}".split(":")
        paths = (os.path.realpath(f"{each}/{name}") for each in folders if each.startswith("/"))
        found = [path for path in paths if _is_the_hosts(path, name, task)]
        targets |= dict.fromkeys(found, name)
        if found and name == "ssh":
            os.makedirs(f"{task}/covered", exist_ok=True)
            os.close(os.open(f"{task}/covered/ssh", os.O_RDONLY | os.O_CREAT, 0o600))
            yield f"{task}/covered/ssh", layout.stage(open_path(found[0]), read_only=True)
    for path, name in targets.items():
        if os.path.isdir(path.rpartition("/")[0]):
            yield path, layout.stage(open_path(f"{task}/{name}"), read_only=True)
    if sets_up:
        yield "/run/sshd", layout.stage_memory()
    settings = _copy_of("/etc/ssh", layout)
    for name in ("ssh_config", "sshd_config"):
        os.close(os.open(name, os.O_WRONLY | os.O_CREAT, 0o644, dir_fd=settings))
    yield "/etc/ssh", settings
    # ssh takes the account's home, and the shell takes HOME.
    for home in {program["private_ssh"], program["env"].get("HOME", "")}:
        if sets_up and home.startswith("/"):
            # A mount needs a place, and without the mount the script's keys would stay on the host.
            with contextlib.suppress(OSError):
                os.mkdir(f"{home}/.ssh", 0o700)
        if home.startswith("/") and os.path.isdir(f"{home}/.ssh"):
            yield f"{home}/.ssh", _copy_of(f"{home}/.ssh", layout)


def _is_the_hosts(path: str, name: str, task: str) -> bool:
    """Not one that has another name, as busybox does, which is many programs."""
    return path.endswith(f"/{name}") and os.path.isfile(path) and not is_within(path, task)


def _copy_of(directory: str, layout: Layout) -> int:
    """What the user can read in it, in memory, less the host's own keys."""
    copy, room = layout.stage_memory(), _MAX_COPIED_BYTES
    for folder, _, names in os.walk(directory):
        inside = f".{folder.removeprefix(directory)}"
        with contextlib.suppress(FileExistsError):
            os.mkdir(inside, 0o700, dir_fd=copy)
        for name in names:
            if name.startswith("ssh_host_") or not os.path.isfile(f"{folder}/{name}"):
                continue
            with contextlib.suppress(PermissionError), open(f"{folder}/{name}", "rb") as source:
                found = os.fstat(source.fileno())
                if found.st_size <= room:
                    room -= found.st_size
                    flags, mode = os.O_WRONLY | os.O_CREAT, found.st_mode & 0o755 | 0o600
                    with open(os.open(f"{inside}/{name}", flags, mode, dir_fd=copy), "wb") as new:
                        new.write(source.read(found.st_size))
    return copy
