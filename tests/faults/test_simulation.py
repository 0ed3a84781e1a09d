"""The simulated cluster keeps its promises, and a seed tells the same story every time."""

import os
import subprocess
import sys
from collections import Counter

from tests.cluster import REPOSITORY
from tests.faults.process import Moment
from tests.faults.world import World, run_seeds


def test_nothing_is_lost_whatever_goes_wrong():
    tally = run_seeds(range(80))
    rare = ["failed commits", "repeated updates", "repeated requests", "lost nodes"]
    rare += ["freezes", "thaws", "stop_services", "cut_off_head", "replace", "cancel"]
    rare += ["stops: STOP_CAUSE_PREEMPTED", *(f"crashes {moment}" for moment in Moment)]
    assert not Counter(rare) - tally, "these seeds miss a kind of trouble"


def test_a_seed_replays_exactly_in_another_process():
    seed, lines = 5, []
    assert World(seed, trace=lines.append).run() == World(seed).run()
    assert len(lines) > 100
    replay = subprocess.run(
        [sys.executable, "-m", "tests.faults", f"--replay={seed}"],
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
        check=True,
    )
    assert replay.stdout.splitlines() == lines
