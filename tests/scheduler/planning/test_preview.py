"""What a preview foresees, against what then happens in the core."""

import random
from collections import Counter

import pytest

from ganger.errors import GangerError, Reason
from ganger.v1.scheduler_pb2 import OUTCOME_KIND_START, NodeSize, PreviewChangeRequest, QueueConfig
from ganger_scheduler.preview import preview
from tests.scheduler.planning.world import TEAMS, World
from tests.scheduler.service.builders import node


def foresee(world, text=None, nodes=()):
    config = None if text is None else QueueConfig(file_name="queues.yaml", text=text)
    sizes = [NodeSize(name=each.name, resources=each.resources, gpus=each.gpus) for each in nodes]
    for size, each in zip(sizes, nodes, strict=True):
        if "overcommit_time" in each:
            size.overcommit_time = each.overcommit_time
    request = PreviewChangeRequest(config=config, nodes=sizes)
    found = preview(*world.rig.core.freeze(world.rig.now), request)
    assert not world.rig.core.out.take().writes
    return found


def events(*lists):
    found = Counter()
    for each in (outcome for outcomes in lists for outcome in outcomes):
        kind = "start" if each.kind == OUTCOME_KIND_START else "eviction"
        found[each.demand_id, kind, each.time] += each.tasks
    return found


def busy(seed):
    """A cluster in some state, maybe with evictions under way, and a change to make to it."""
    pick = random.Random(seed).choice

    def queues():
        share, lazy, inside = pick([10, 25, 50, 75, 90]), pick([0, 0, 1]), pick([0, 1])
        rules = f"grace: 10s, lazy: {bool(lazy)}, intra_queue: {bool(inside)}"
        most = pick([100, 100, max(share, 50)])
        first = f"{{capacity: {share}%, maximum: {most}%}}"
        return f"queues: {{a: {first}, b: {100 - share}%}}\npreemption: {{{rules}}}"

    def resized():
        deadline = pick([None, world.rig.now, world.rig.now + 60])
        return node(f"n{pick(range(3))}", 16, pick([0, 1, 2, 6, 8]), overcommit_time=deadline)

    world = World(queues(), *(node(f"n{n}", 16, 4) for n in range(3)))
    for number in range(pick([4, 7, 10])):
        count = pick([1, 1, 2, 4])
        terms = {"minimum": pick([1, count]), "priority": pick([0, 0, 1]), "user": pick("uv")}
        world.submit(str(number), pick("ab"), count, pick([0.5, 1, 2, 4]), **terms)
        if pick(range(12)) == 0:
            world.put_node(resized())
        world.wait(pick([0, 3, 20]))
    world.rig.reason(str(number))  # What the engine keeps of an explanation is copied too.
    world.events.clear()
    return world, pick([{"text": queues()}, {"nodes": [resized()]}])


def happens(world, seconds, text=None, nodes=()):
    if text is not None:
        world.rig.apply(text)
    for each in nodes:
        world.put_node(each)
    world.wait(seconds)
    return world.events


def test_what_is_foreseen_happens_with_the_change_and_without_it():
    kinds = Counter()
    for seed in range(30):
        (changed, change), (unchanged, _) = busy(seed), busy(seed)
        found = foresee(changed, **change)
        seconds = found.end_time - found.create_time + 300
        assert happens(changed, seconds, **change) == events(found.caused, found.regardless), seed
        assert happens(unchanged, seconds) == events(found.averted, found.regardless), seed
        for name in ("caused", "averted", "regardless"):
            kinds.update((name, *change, kind) for _, kind, _ in events(getattr(found, name)))
    assert {("caused", c, k) for c in ("text", "nodes") for k in ("start", "eviction")} < {*kinds}
    assert {name for name, _, _ in kinds} == {"caused", "averted", "regardless"}


@pytest.fixture
def full():
    world = World(TEAMS.format(90, 10), node(vcores=8, gpus=4))
    world.submit("old", "a", gpu=2)
    world.submit("new", "a", gpu=2, time_limit_seconds=300)
    return world


def test_a_cluster_too_large_to_freeze_is_rebuilt(full, monkeypatch):
    full.submit("claimant", "b", gpu=2)
    exact = foresee(full, TEAMS.format(50, 50))
    monkeypatch.setattr("ganger_scheduler.core.core.MAX_FROZEN", 0)
    rebuilt = foresee(full, TEAMS.format(50, 50))
    assert len(exact.caused) == 2 and rebuilt.caused == exact.caused
    assert "this large" in rebuilt.warnings[0] and not exact.warnings


def test_a_later_resize_averts_or_moves_an_eviction(full):
    full.put_node(node(vcores=8, gpus=2, overcommit_time=1100))
    undone = foresee(full, nodes=[node(vcores=8, gpus=4)])
    assert (events(undone.averted), undone.caused) == ({("new", "eviction", 1100): 1}, [])
    sooner = foresee(full, nodes=[node(vcores=8, gpus=2, overcommit_time=1020)])
    assert events(sooner.caused) == {("new", "eviction", 1020): 1}
    assert (sooner.caused[0].stop.kill_time, sooner.averted) == (1030, undone.averted)


def test_a_job_whose_time_limit_comes_first_is_not_evicted(full):
    assert not foresee(full, nodes=[node(vcores=8, gpus=2, overcommit_time=1400)]).caused


@pytest.mark.parametrize(("grace", "start"), [(0, 1060), (30, 1090)])
def test_room_comes_free_after_a_time_limit_and_the_grace_that_the_job_asked_for(grace, start):
    world = World("queues: {a: {min_run_time: 2m}}", node(vcores=8, gpus=2))
    world.submit("old", "a", gpu=2, time_limit_seconds=60, scheduling={"grace_seconds": grace})
    world.submit("next", "a", gpu=2)
    found = foresee(world, nodes=[node(vcores=9, gpus=2)])
    assert events(found.regardless) == {("next", "start", start): 1}


def test_a_time_limit_counts_from_the_start_of_the_run_and_not_of_its_oldest_task():
    world = World("queues: {a: {min_run_time: 2m}}", node(vcores=8, gpus=2))
    world.submit("elastic", "a", count=3, minimum=1, seconds=50, time_limit_seconds=80)
    world.left["elastic", 0] = 20
    world.wait(55)
    world.submit("next", "a", gpu=2)
    found = foresee(world, nodes=[node(vcores=9, gpus=2)])
    assert events(found.regardless) == {("next", "start", 1080): 1}


def test_an_eviction_waits_for_the_minimum_run_time(full):
    full.submit("claimant", "b", gpu=2)
    full.events.clear()
    text = "queues: {a: {capacity: 50%, min_run_time: 2m}, b: 50%}"
    expected = {("new", "eviction", 1120): 1, ("claimant", "start", 1135): 1}
    assert (
        events(foresee(full, text).caused)
        == expected
        == happens(full, 200, text)
        - Counter({("old", "start", 1000): 1, ("new", "start", 1000): 1})
    )


def test_what_could_not_be_applied_is_refused(full):
    with pytest.raises(GangerError, match="must be stopped") as refused:
        foresee(full, "queues: {b: 100%}")
    assert refused.value.reason is Reason.INVALID_QUEUES
    with pytest.raises(GangerError, match="out of range"):
        foresee(full, nodes=[node(vcores=float("nan"))])


def test_it_says_when_nothing_can_happen_yet(full):
    full.nodes.close()
    assert "nodes service is away" in foresee(full, TEAMS.format(50, 50)).warnings[0]
