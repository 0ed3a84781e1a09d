"""`ssh` and `scp` in an MPI launcher: replicas are reached through Ganger, other hosts as usual.

The launcher's stand-ins run `python -m ganger.rsh.ssh ssh|scp REAL STAND_IN ARGUMENT...`. REAL is
the host's own program, or empty if it has none.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ganger.errors import GangerError, Reason
from ganger.rsh.job import Job
from ganger.rsh.shell import FAILED, parse, run
from ganger.system.printable import printable

# sshd would run the account's shell, so scripts count on bash.
_SHELL = '"$(command -v bash || echo /bin/sh)"'
_NO_SESSION = {"-G", "-O", "-Q", "-V"}
_NEEDS_A_SERVER = {"-D", "-L", "-N", "-R", "-s", "-W", "-w"}


def _ssh(job: Job, real: str, arguments: Sequence[str]) -> int:
    try:
        call = parse(arguments)
    except GangerError:
        return _become("ssh", real, arguments)
    if job.replica_at(call.host) is None or call.flags & _NO_SESSION:
        return _become("ssh", real, arguments)
    if refused := call.flags & _NEEDS_A_SERVER:
        message = f"{min(refused)} needs an sshd, and {call.host} can only run commands"
        raise GangerError(Reason.INVALID_ARGUMENT, message)
    if "-f" in call.flags:
        if os.fork():
            return 0
        call = call._replace(flags=call.flags | {"-n"})
    return run(job, call._replace(script=call.script or f"exec {_SHELL}"), _SHELL)


def _scp(job: Job, real: str, stand_in: str, arguments: Sequence[str]) -> int:
    hosts = (word.partition(":")[0].rpartition("@")[2] for word in arguments if ":" in word)
    if not real or not any(map(job.replica_at, hosts)):
        return _become("scp", real, arguments)
    # With -O it runs scp in the replica, which has no SFTP server. Old versions do only that.
    usage = subprocess.run([real], capture_output=True, text=True, check=False).stderr
    original = ["-O"] if "O" in usage.partition("]")[0] else []
    return _become("scp", real, [*original, "-S", str(Path(stand_in).with_name("ssh")), *arguments])


def _become(name: str, real: str, arguments: Sequence[str]) -> int:
    if not real:
        raise GangerError(Reason.NOT_FOUND, f"{name} is not installed here")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(real, [name, *arguments])


def main(name: str, real: str, stand_in: str, *arguments: str) -> int:
    try:
        job = Job.load()
        return _ssh(job, real, arguments) if name == "ssh" else _scp(job, real, stand_in, arguments)
    except GangerError as error:
        print(f"{name}: {printable(error.message)}", file=sys.stderr)
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    return FAILED


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
