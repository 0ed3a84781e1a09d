"""What a folder costs to send twice: time, bytes, and the memory of the services and an agent."""

import argparse
import json
import os
import re
import tempfile
import time
from pathlib import Path

import ganger

PROCESSES = ("jobs", "nodes", "agent-0")


def figure(cluster: Path, name: str, key: str) -> float:
    """In MiB."""
    pid = (cluster / "pids" / f"{name}.pid").read_text().strip()
    return int(re.findall(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def stored(cluster: Path) -> int:
    return sum(path.stat().st_size for path in cluster.glob("snapshots/*/files/*"))


def run(client: ganger.Client, cluster: Path, folder: Path) -> dict:
    peaks = {name: figure(cluster, name, "VmHWM") for name in PROCESSES}
    before, began = stored(cluster), time.monotonic()
    [job] = client.submit(ganger.command_job(["true"]), workdir=folder).jobs
    accepted = time.monotonic()
    assert ganger.succeeded(client.wait(job))
    return {
        "submit_s": round(accepted - began, 2),
        "run_s": round(time.monotonic() - accepted, 2),
        "new_bytes_on_head": stored(cluster) - before,
        "peak_growth_mib": {n: round(figure(cluster, n, "VmHWM") - peaks[n], 1) for n in PROCESSES},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=200, help="Half of it is one file.")
    parser.add_argument("--files", type=int, default=1000, help="These share the other half.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        cluster, folder = Path(name, "cluster"), Path(name, "code")
        folder.mkdir()
        (folder / "train.py").write_text("print(1)\n")
        with ganger.local_cluster(cluster) as config, ganger.Client(config) as client:
            run(client, cluster, folder)
            (folder / "large").write_bytes(os.urandom(half := args.mib * 2**19))
            for number in range(args.files):
                (folder / str(number)).write_bytes(os.urandom(half // args.files))
            first = run(client, cluster, folder)
            (folder / "train.py").write_text("print(2)\n")
            print(json.dumps({"first": first, "second": run(client, cluster, folder)}, indent=2))


if __name__ == "__main__":
    main()
