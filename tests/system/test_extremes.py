"""A seeded minute of extreme input. `make test-extremes` plays an hour."""

import tempfile
from pathlib import Path

import pytest

from tests.extremes.trial import Trial


@pytest.mark.timeout(300)
def test_extreme_input_harms_no_neighbour():
    # Another user's tasks have to pass through it, which pytest's own directories forbid.
    with tempfile.TemporaryDirectory(prefix="ganger-") as directory:
        Path(directory).chmod(0o755)
        trial = Trial(directory, seed=0).run(seconds=60)
    assert not trial.faults, "\n".join(trial.faults)
    assert trial.neighbour_seconds
    for case in ("manifest", "request", "queues"):
        assert trial.tally[f"{case} accepted"] and trial.tally[f"{case} refused"]
