"""A directory as a place for state: its disk, its owner and who else can read it."""

import os
import pwd
import shlex
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from ganger.units import MIB, format_amount
from ganger_cli.doctor.findings import Finding, ok, problem, warning
from ganger_common.storage.disks import network_file_system

FULL_BYTES = 8 * MIB
LOW_BYTES = 512 * MIB


def quoted(*paths: Path) -> str:
    return shlex.join(map(str, paths))


def account(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def check_disk(directory: Path) -> Finding:
    if name := network_file_system(directory):
        cause = f"{directory} is on {name}, where a database can be corrupted"
        return problem("disk", cause, "move the directory to a local disk, and give that as --dir")
    system = os.statvfs(directory)
    if system.f_flag & os.ST_RDONLY:
        message = f"{directory} is on a file system that is mounted read-only"
        return problem("disk", message, "see `dmesg` for why, and mount it for writing")
    free = shutil.disk_usage(directory).free
    left = f"{format_amount('memory', free / MIB)} free"
    fix = "make room there; Ganger then carries on by itself"
    if free < FULL_BYTES:
        return problem("disk", f"the disk of {directory} is full, with {left}", fix)
    if system.f_files and not system.f_ffree:
        return problem("disk", f"the disk of {directory} has no inodes left", fix)
    if free < LOW_BYTES:
        return warning("disk", f"the disk of {directory} has only {left}", "make room there")
    return ok("disk", f"local, with {left}")


def check_permissions(directory: Path, state: Iterable[Path]) -> Iterator[Finding]:
    """`state` are the files that the directory's owner needs, and nobody else may read."""
    home, files = directory.stat(), {path: path.stat() for path in state if path.exists()}
    owner, found = account(home.st_uid), []
    if home.st_uid and (alien := [p for p, each in files.items() if each.st_uid != home.st_uid]):
        whose = account(files[alien[0]].st_uid)
        message = (
            f"{_names(alien)}: owned by {whose}, so {owner}, who owns the directory, is shut out"
        )
        found.append(problem("permissions", message, f"chown {owner} {quoted(*alien)}"))
    needs = {path: 0o600 if path.suffix in (".db", ".lock") else 0o400 for path in files}
    shut = [path for path, mode in needs.items() if files[path].st_mode & mode != mode]
    if home.st_uid and (shut or home.st_mode & stat.S_IRWXU != stat.S_IRWXU):
        message = f"{_names(shut or [directory])}: {owner} lacks the right to read or write"
        found.append(problem("permissions", message, f"chmod u+rwX {quoted(*shut or [directory])}"))
    exposed = [p for p, each in files.items() if each.st_mode & 0o044 and p.suffix != ".lock"]
    if exposed and home.st_mode & 0o011:
        message = f"{_names(exposed)}: other users can read keys, tokens or jobs there"
        found.append(warning("permissions", message, f"chmod go-rwx {quoted(*exposed)}"))
    yield from found or [ok("permissions", f"its state is {owner}'s alone")]


def _names(paths: Iterable[Path]) -> str:
    return ", ".join(path.name for path in paths)
