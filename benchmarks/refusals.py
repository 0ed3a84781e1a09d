"""How long a service takes to refuse input past each limit, and how much memory it needs for it.

Run it from the repository's root, as `python -m benchmarks.refusals`. A service that has grown is
restarted, so that no input can use memory that an earlier one has left behind.
"""

import re
import sys
import tempfile

from tests.cluster import LocalCluster
from tests.extremes.excesses import EXCESSES, send

MOST_SECONDS, MOST_MIB = 1, 100


def main() -> int:
    misses = 0
    with tempfile.TemporaryDirectory(prefix="ganger-") as directory:
        cluster = LocalCluster(directory, nodes=1).start()
        try:
            for name, excess in EXCESSES.items():
                if sys.argv[1:] and name not in sys.argv[1:]:
                    continue
                cluster.client.wait(cluster.submit_command("true"))
                message, seconds, mib = send(cluster, excess)
                good = re.search(excess.said, message) and seconds < MOST_SECONDS and mib < MOST_MIB
                misses += not good
                print(
                    f"{name:28}{seconds:6.2f} s{mib:6.0f} MiB", "" if good else f"{message!r:.200}"
                )
                if mib > MOST_MIB / 10:
                    cluster.restart(excess.service)
        finally:
            cluster.stop()
    print(f"{misses} of {len(EXCESSES)} missed {MOST_SECONDS} s or {MOST_MIB} MiB")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
