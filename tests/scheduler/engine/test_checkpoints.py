"""Work that has been saved is not lost."""

from dataclasses import replace

import pytest

from tests.scheduler.engine.harness import Harness, node, queues


@pytest.mark.parametrize("nodes", [[node("n")], [node("n", 4), node("m", 4)]])
@pytest.mark.parametrize(("saved", "victim"), [(False, "new"), (True, "old")])
def test_the_victim_has_the_least_unsaved_work(nodes, saved, victim):
    harness = Harness(queues(), nodes)
    for name in ("old", "new"):
        harness.submit(name, "a", gpu=4)
        harness.advance(1000)
    if saved:
        harness.put(replace(harness.demands["old"].demand, checkpoint_time=harness.now))
    harness.submit("claimant", "b", gpu=4)
    assert [name for name in ("old", "new") if harness.held(name)[0].stop] == [victim]
