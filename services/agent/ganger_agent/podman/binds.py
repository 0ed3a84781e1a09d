"""`binds.py PLAN COMMAND...`: makes and mounts what a user can reach, for podman to pass on.

Podman would follow a path with root's rights, into places that are closed to the user. So each is
opened as the user, and that very file is mounted where only root can swap it. The mounts are in a
namespace of their own, which goes with the container. Like a keeper, this runs without `site`.
"""

import json
import os
import stat
import sys
from functools import partial
from pathlib import Path

sys.path.append(os.path.normpath(f"{__file__}/../../.."))

from ganger_agent.keeper.system import mounting
from ganger_agent.keeper.wire import Message

FAILED = 125


def _seal(point: int) -> None:
    mounting.mount("none", f"/proc/self/fd/{point}", mounting.sealing_flags(point))


def _stage(mount: Message, rights: mounting.Rights) -> None:
    source, target = mounting.open_path(mount["source"]), Path(mount["target"])
    with rights.raised():
        if target.is_dir() and not stat.S_ISDIR(os.fstat(source).st_mode):
            target.rmdir()
            target.touch()
        mounting.mount(f"/proc/self/fd/{source}", str(target), mounting.BIND | mounting.RECURSIVE)
        # Podman's `ro` would leave what is mounted beneath it open to writing.
        if mount["read_only"]:
            mounting.seal(str(target), partial(os.open, flags=os.O_PATH), _seal, "/proc/self")


def main(plan: str, *command: str) -> None:
    """Without root, podman has only the user's rights anyway, and the sources are just made."""
    account, mounts = json.loads(plan)
    as_root, groups, gid, what = os.geteuid() == 0, os.getgroups(), os.getegid(), "anything"
    try:
        if as_root:
            mounting.unshare_mounts()
        rights = mounting.Rights(account)
        for mount in mounts:
            what = mount["source"]
            mounting.make_source(mount)
            if as_root:
                _stage(mount, rights)
    except OSError as error:
        print(f"cannot mount {what}: {error.strerror}", file=sys.stderr)
        sys.exit(FAILED)
    if account is not None:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
