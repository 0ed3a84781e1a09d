"""Drive extreme input through a real cluster: python -m tests.extremes --help"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.extremes.trial import Trial


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.extremes")
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--trace", action="store_true", help="print each case")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ganger-extremes-") as directory:
        Path(directory).chmod(0o755)
        trace = partial(print, flush=True) if options.trace else lambda line: None
        trial = Trial(directory, options.seed, trace).run(options.seconds, options.first)
    for what, count in sorted(trial.tally.items()):
        print(f"{count:8,} {what}")
    took = trial.neighbour_seconds
    usual = f"median {statistics.median(took):.2f} s, longest {max(took):.1f} s"
    print(f"{len(took):8,} jobs of the neighbour: {usual}\npeak MiB: {dict(trial.peak_mib)}")
    print(*trial.faults, f"{len(trial.faults)} faults", sep="\n")
    return int(bool(trial.faults))


if __name__ == "__main__":
    sys.exit(main())
