"""What a large array costs its submitter, and everybody else.

Run it from the repository's root, as `python -m benchmarks.arrays`, on a quiet machine. Each figure
is a median, beside that of the same thing without an array.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ganger
from ganger.v1.job_pb2 import Job
from tests.cluster import LocalCluster, unique

QUEUES = "queues: {default: {capacity: 50%}, sweeps: {capacity: 50%, maximum: 50%}}"
MOST_FOR_SUBMITTING, MOST_FOR_OTHERS = 5, 1.5


def median_ms(work: Callable[[], Any], trials: int, then: Callable[[Any], Any] = bool) -> float:
    """`then` is given the work's result, and is not timed."""
    times = []
    for _ in range(trials):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
        then(result)
    return 1000 * statistics.median(times)


def submitting(cluster: LocalCluster, trials: int, **options: Any) -> float:
    def submit() -> Job:
        return cluster.submit_command("sleep", "600", submit=options)

    def clear(job: Job) -> None:
        cluster.client.cancel(job, force=True)
        cluster.until_job(job, lambda found: found.settled)

    return median_ms(submit, trials, clear)


def others(client: ganger.Client, trials: int) -> dict[str, float]:
    def run() -> None:
        job = client.submit(ganger.command_job(["true"], name=unique()), working_directory="/")
        assert ganger.succeeded(client.wait(job, 60))

    return {
        "another user's job, to its end": median_ms(run, trials),
        "list": median_ms(lambda: client.list_jobs(limit=100), 10 * trials),
    }


def report(what: str, with_array: float, without: float, most: float) -> bool:
    ratio = with_array / without
    verdict = "" if ratio <= most else f"  MISSED {most}"
    print(f"{what:52}{with_array:8.1f} ms against{without:7.1f} ms{ratio:6.2f} times{verdict}")
    return ratio <= most


def measure(cluster: LocalCluster, table: Path, trials: int) -> list[bool]:
    # They also fill the list, so that it is as long before the array as after.
    cluster.client.wait_all([cluster.submit_command("true") for _ in range(100)])
    one = submitting(cluster, trials)
    ways = {"10,000": {"array": "0-9999"}, "a table of 10,000 rows": {"parameters": table}}
    met = [
        report(f"submitting {what}", submitting(cluster, trials, **way), one, MOST_FOR_SUBMITTING)
        for what, way in ways.items()
    ]
    with ganger.Client(cluster.config_for("nobody")) as other:
        before = others(other, trials)
        array = cluster.submit_command(
            "sleep", "600", submit={"array": "0-99999", "queue": "sweeps"}
        )
        # By then as many members wait in the queue as ever will.
        cluster.until_job(array, lambda job: job.array.reached > 256)
        for what, after in others(other, trials).items():
            met.append(report(f"beside 100,000: {what}", after, before[what], MOST_FOR_OTHERS))
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory(prefix="ganger-") as name:
        directory = Path(name)
        (queues := directory / "queues.yaml").write_text(QUEUES)
        rows = (f"{1e-5 * (row + 1):g},{row}\n" for row in range(10_000))
        (table := directory / "trials.csv").write_text("LR,SEED\n" + "".join(rows))
        cluster = LocalCluster(directory / "up", 2, "vcores=8,memory=16Gi", queues).start()
        try:
            return int(not all(measure(cluster, table, trials)))
        finally:
            cluster.stop()


if __name__ == "__main__":
    sys.exit(main())
