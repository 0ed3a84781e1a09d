"""The part of a keeper's plan that is about mounts and scripts, and whether this host can mount."""

import asyncio
import re
import socket
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import structlog

import ganger_agent.keeper
from ganger.limits import MAX_SCRIPT_MENTIONS
from ganger.v1.task_pb2 import Container, Mount, Script, Task
from ganger_agent.keeper.spawn import StartError
from ganger_agent.keeper.system.linux import LINUX
from ganger_agent.keeper.wire import Message

_PREFIX = re.compile(r"\.[\w.-]{1,64}", re.ASCII)
_LOOKUP_SECONDS = 60

log = structlog.get_logger()


async def can_mount(directory: Path) -> bool:
    """`directory` is any of the agent's own."""
    if not LINUX:
        return False
    script = Path(ganger_agent.keeper.__file__).with_name("probe.py")
    try:
        probe = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", "-X", "utf8", script, directory.resolve()),
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
    except OSError:
        return False  # Nor can it start a task, which its first check will say.
    _, cause = await probe.communicate()
    if probe.returncode:
        log.info("tasks here get no mounts", cause=cause.decode(errors="replace").strip())
    return probe.returncode == 0


def mount_plan(mount: Mount, fill: Callable[[str], str]) -> Message:
    source = fill(mount.host_path)
    for path in (source, mount.path):
        if not fill(path).startswith("/"):
            raise StartError(f"cannot mount {path[:200]!r}: use a full path")
    return {
        "source": source,
        "target": fill(mount.path),
        "read_only": mount.read_only,
        "create_within": fill(mount.create_within),
        "create_file": mount.create_file,
    }


def hosts_lines(task: Task) -> str:
    """For /etc/hosts. The task's own name is first, and so is the one for its address."""
    if not task.HasField("host_names"):
        return ""
    if not task.id.startswith("job-"):
        raise StartError("only the jobs service may give a task host_names")
    hosts, domains = task.host_names.addresses, ("", *task.host_names.domains)
    period = int(time.monotonic() / _LOOKUP_SECONDS)
    addresses = {name: found for name in hosts if (found := _number_of(hosts[name], period))}
    return "".join(
        f"{addresses[name]} {' '.join(name + domain for domain in domains)}\n"
        for name in sorted(addresses, key=lambda name: (name != task.name, name))
    )


@lru_cache(maxsize=4096)
def _number_of(address: str, period: int) -> str:
    """A node may advertise a name, and /etc/hosts takes only numbers. `period` ages the cache."""
    try:
        found = socket.getaddrinfo(address, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return ""
    return str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])


def files_plan(
    container: Container, fill: Callable[[str], str], hosts: str, home: str, *, can_mount: bool
) -> Message:
    """What a program needs besides, if it is to see other files than the host's."""
    private_ssh = container.private_ssh and can_mount
    if not (
        container.mounts or container.scripts or container.read_only_root or hosts or private_ssh
    ):
        return {}
    mounts = [mount_plan(each, fill) for each in container.mounts]
    if sum(len(script.mentions) for script in container.scripts) > MAX_SCRIPT_MENTIONS:
        raise StartError(f"a command may name its scripts at most {MAX_SCRIPT_MENTIONS} times")
    isolated = container.read_only_root or any(
        each["read_only"] or each["source"] != each["target"] for each in mounts
    )
    if isolated and not can_mount:
        raise StartError("the node cannot mount volumes: choose one by its label ganger/mounts")
    return {
        "mounts": mounts,
        "isolated": isolated or private_ssh,
        "hosts": hosts,
        "private_ssh": (home or "/") if private_ssh else "",
        "sealed": container.read_only_root,
        "scripts": [_script_plan(each, container, fill) for each in container.scripts],
    }


def _script_plan(script: Script, container: Container, fill: Callable[[str], str]) -> Message:
    words = container.command
    if not script.path.startswith("/") or not _PREFIX.fullmatch(script.copy_prefix):
        raise StartError(f"the script {script.path[:200]!r} needs a full path and a copy_prefix")
    return {
        "path": script.path,
        "content": script.content.decode("latin-1"),
        "sha256": script.sha256,
        "executable": script.executable,
        "copy_prefix": script.copy_prefix,
        "copy_is_shared": script.copy_is_shared,
        "mentions": [
            [each.argument, len(fill(words[each.argument][: each.offset]))]
            for each in script.mentions
            if each.argument < len(words)
        ],
    }
