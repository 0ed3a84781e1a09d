"""A process that cancels a job if its caller dies, even while the job still waits in its queue."""

import dataclasses
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ganger.config import ClientConfig
from ganger.errors import GangerError


@contextmanager
def watchdog(config: ClientConfig, job: str) -> Iterator[None]:
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # A signal for the caller's whole terminal must not take it along.
        start_new_session=True,
    ) as process:
        assert process.stdin is not None
        try:
            process.stdin.write(json.dumps([dataclasses.asdict(config), job]).encode())
            process.stdin.flush()
            yield
        finally:
            process.kill()


def main() -> None:
    # The input ends only when the caller does.
    config, job = json.load(sys.stdin)
    from ganger.blocking import Client
    from ganger.jobs.status import finished

    with suppress(GangerError), Client(ClientConfig(**config)) as client:
        if not finished(client.get(job)):
            client.cancel(job)


if __name__ == "__main__":
    main()
