"""Where the services and the agent keep their state, unless --dir says otherwise."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from ganger.errors import GangerError, Reason
from ganger_cli.output import warn
from ganger_common.storage.disks import network_file_system

SHARED_LOCAL = Path("/var/tmp")

ClusterDirectory = Annotated[
    Path | None,
    typer.Option(
        "--dir",
        help="The cluster's directory. By default /var/lib/ganger for root, and "
        "~/.local/state/ganger/cluster for others, or /var/tmp/ganger-UID/cluster if that is not "
        "a local disk.",
    ),
]


def cluster_directory(named: Path | None) -> Path:
    return named or _claimed(usual_directories()[0])


def agent_directory(named: Path | None) -> Path:
    return named or _claimed(usual_directories()[1])


def usual_directories() -> tuple[Path, Path]:
    """The cluster's and the agent's."""
    if os.geteuid() == 0:
        return Path("/var/lib/ganger"), Path("/var/lib/ganger-agent")
    return _own_state("cluster"), _own_state("agent")


@contextmanager
def made(directory: Path, names: Sequence[str] = ()) -> Iterator[None]:
    """Make a directory for a block. If that fails, a new one goes again, as do these if new."""
    paths = [directory, *(directory / name for name in names)]
    new = [path for path in paths if not path.exists()]
    directory.mkdir(mode=0o700, parents=True, exist_ok=directory not in new)
    try:
        yield
    except BaseException:
        for path in new:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        raise


def warn_of_spaces(directory: Path) -> None:
    """Tasks are given paths inside an agent's directory."""
    if any(map(str.isspace, path := str(directory.resolve()))):
        harm = "mpirun, and any script that names a volume's path without quotes"
        warn([f"{path} has a space in it, which breaks {harm}"])


def _own_state(part: str) -> Path:
    """Under the home directory, unless that is shared between hosts."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "ganger" / part
    local = _local_state() / part
    if (system := network_file_system(home)) is None:
        return home
    # State that 0.1 kept there must not be passed over. It refused these, so there it is another
    # host's, which exports its home directories.
    has_state = system not in ("NFS", "SMB", "SSHFS") and any(home.glob("*.db"))
    return home if has_state and not os.path.exists(local) else local  # noqa: PTH110


def _local_state() -> Path:
    return SHARED_LOCAL / f"ganger-{os.geteuid()}"


def _claimed(directory: Path) -> Path:
    """Any user can make a name in /var/tmp first, and would then get the cluster's keys."""
    if (parent := directory.parent) == _local_state():
        with suppress(FileExistsError):
            parent.mkdir(mode=0o700)
        found = parent.lstat()
        if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o022:
            message = f"{parent} is not a directory of yours alone: give --dir one on a local disk"
            raise GangerError(Reason.FORBIDDEN, message)
        # systemd-tmpfiles deletes old files there, except under a directory that is locked.
        with suppress(BlockingIOError):
            fcntl.flock(os.open(parent, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
    return directory
