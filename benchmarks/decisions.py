"""Records what the cores decide, so that a change can be shown to alter nothing.

Run `python -m benchmarks.decisions FOLDER` before and after it, and compare with `diff -r`.
"""

import argparse
import json
from functools import partial
from pathlib import Path

from benchmarks import workloads
from ganger_scheduler.simulator import Scenario, Simulation, load_scenario, parse_scenario, to_json
from tests.faults.world import World

SCENARIOS = Path(__file__).parents[1] / "tests/scheduler/scenarios"


def record_simulation(scenario: Scenario, path: Path) -> None:
    simulation = Simulation(scenario)
    simulation.run()
    path.write_text(json.dumps([to_json(simulation), simulation.warnings], indent=0))


def record_seed(seed: int, path: Path) -> None:
    with path.open("w") as file:
        World(seed, trace=partial(print, file=file)).run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the records")
    parser.add_argument("--seeds", type=int, default=200, help="of the fault simulation")
    parser.add_argument(
        "--scenarios", type=Path, nargs="*", default=[], help="more folders of scenarios"
    )
    parser.add_argument("--philly", type=Path, metavar="CSV", help="also replay this trace")
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    for number, folder in enumerate([SCENARIOS, *options.scenarios]):
        for path in sorted(folder.rglob("*.yaml")):
            record_simulation(load_scenario(path), options.folder / f"{number}-{path.stem}.json")
    for seed in range(options.seeds):
        record_seed(seed, options.folder / f"seed-{seed}.txt")
    if options.philly:
        document, _ = workloads.philly(options.philly, days=61)
        record_simulation(parse_scenario(document), options.folder / "philly.json")


if __name__ == "__main__":
    main()
