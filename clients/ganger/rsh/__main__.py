import os
import socket
import sys
from collections.abc import Sequence

from ganger.errors import GangerError, Reason
from ganger.rsh.job import Job
from ganger.rsh.shell import FAILED, USAGE, parse, run
from ganger.system.printable import printable


def main(arguments: Sequence[str]) -> int:
    try:
        if not (call := parse(arguments)).script:
            raise GangerError(Reason.INVALID_ARGUMENT, USAGE)
        if call.host in ("localhost", socket.gethostname()):
            call = call._replace(host=os.environ.get("GANGER_REPLICA", call.host))
        return run(Job.load(), call)
    except GangerError as error:
        print(f"ganger.rsh: {printable(error.message)}", file=sys.stderr)
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    return FAILED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
