"""`python -m ganger.rsh [SSH OPTIONS] HOST COMMAND...`: ssh's stand-in inside a job.

HOST is a replica of the job that GANGER_JOB_UID names. As with ssh, the words of COMMAND are joined
for a shell, the exit code is the command's, and 255 means that it could not be run. The command
runs on through a restart of any service or agent, and this program waits for it.
"""

import asyncio
import getopt
import os
import sys
from collections.abc import Sequence

from ganger.attach import attach
from ganger.client import AsyncClient
from ganger.errors import GangerError, Reason
from ganger.system.printable import printable
from ganger.v1.jobs_pb2 import JobRef

FAILED = 255
_SSH_OPTIONS = "1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_USAGE = "usage: python -m ganger.rsh [SSH OPTIONS] HOST COMMAND..."


def parse(arguments: Sequence[str]) -> tuple[str, str, bool]:
    """The host, its script, and whether the script gets this process's input."""
    try:
        before, rest = getopt.getopt(list(arguments), _SSH_OPTIONS)
        after, words = getopt.getopt(rest[1:], _SSH_OPTIONS)
    except getopt.GetoptError as error:
        raise GangerError(Reason.INVALID_ARGUMENT, f"{error}; {_USAGE}") from None
    if not words:
        raise GangerError(Reason.INVALID_ARGUMENT, _USAGE)
    return rest[0].rpartition("@")[2], " ".join(words), ("-n", "") not in before + after


async def _run(host: str, script: str) -> int:
    uid = os.environ.get("GANGER_JOB_UID")
    if not uid:
        raise GangerError(Reason.INVALID_ARGUMENT, "GANGER_JOB_UID is not set: run it inside a job")
    async with AsyncClient() as client:
        command = ["/bin/sh", "-c", script]
        return await attach(client, JobRef(uid=uid), command, replica=host, lasting=True)


def main(arguments: Sequence[str]) -> int:
    try:
        host, script, with_input = parse(arguments)
        if not with_input:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        return asyncio.run(_run(host, script))
    except GangerError as error:
        print(f"ganger.rsh: {printable(error.message)}", file=sys.stderr)
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    return FAILED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
