"""What the history records, and what it adds up to."""

import asyncio
import csv
import math
import random
import time
from dataclasses import replace

import pytest

import ganger
from ganger.v1.demand_pb2 import DEMAND_STATE_ACCEPTED, Verdict
from ganger.v1.grant_pb2 import GRANT_STATE_ACTIVE, Grant
from ganger.v1.history_pb2 import Usage, UsageEntry
from ganger_cli.views.usage import print_csv, print_usage
from ganger_common.core.interface import Table
from ganger_common.storage.store import open_store
from ganger_scheduler.core import SCHEMA
from ganger_scheduler.core.storage.tables import COUNTERS, DEMANDS, GRANTS, PAST_DEMANDS, PAST_RUNS
from tests.scheduler.planning.world import TEAMS, World
from tests.scheduler.service.builders import ADMIN, JOBS, demand, ends, node
from tests.scheduler.service.conftest import Scheduler

HALVES = TEAMS.format(50, 50)
A, B = ("root.a", "alice"), ("root.b", "bob")


@pytest.fixture
def world():
    return World(HALVES, node(vcores=8, gpus=4))


@pytest.fixture
def reclaimed(world):
    """Alice's gang has 4 GPUs from 0 to 110, and again from 160. Bob has 2 in between."""
    world.submit("big", "a", count=4)
    world.wait(100)
    world.submit("small", "b", count=2, seconds=50, user="bob")
    world.wait(100)
    return world


async def test_use_waits_and_losses_count_ended_and_running_work(reclaimed, tmp_path):
    found = await reclaimed.usage(tmp_path)
    assert found[A].used == {"gpu": 4 * 150, "vcores": 4 * 150}
    assert (found[A].lost["gpu"], found[A].evicted_tasks) == (4 * 110, 4)
    assert (found[B].used["gpu"], found[B].lost, found[B].evicted_tasks) == (100, {}, 0)
    assert (found[B].demands, found[B].started_demands, found[B].total_wait_seconds) == (1, 1, 10)
    assert list(await reclaimed.usage(tmp_path, queue="b")) == [B]
    assert list(await reclaimed.usage(tmp_path, queue="root", user="alice")) == [A]


async def test_a_period_clips_runs_and_sees_who_still_waited(reclaimed, tmp_path):
    found = await reclaimed.usage(tmp_path, 50, 105)
    assert (found[A].used["gpu"], found[A].lost["gpu"], found[A].evicted_tasks) == (220, 220, 0)
    assert (found[A].demands, found[A].started_demands, found[A].waiting_demands) == (1, 0, 0)
    assert (found[B].used, found[B].started_demands, found[B].waiting_demands) == ({}, 0, 1)
    assert list(await reclaimed.usage(tmp_path, 170)) == [A]


async def test_a_series_has_the_mean_of_each_step(reclaimed, tmp_path):
    expected = {"root.a": [4, 4, 0.8, 3.2], "root.b": [0, 0, 1.6, 0.4]}
    assert await reclaimed.series(tmp_path, 0, 200, 4) == expected
    assert await reclaimed.series(tmp_path, 120, 150, 1, "vcores") == {"root.b": [2]}
    assert await reclaimed.series(tmp_path, 0, 200, 4, "example.com/tpu") == {}


async def test_a_restart_and_a_deletion_lose_nothing(reclaimed, tmp_path):
    before = await reclaimed.usage(tmp_path)
    reclaimed.restart()
    assert await reclaimed.usage(tmp_path) == before
    reclaimed.delete("big")
    reclaimed.wait(50)
    reclaimed.restart()
    assert await reclaimed.usage(tmp_path) == before


async def test_work_is_lost_with_its_node_but_not_if_it_ends_in_its_grace(world, tmp_path):
    world.submit("first", "a", gpu=4)
    world.wait(30)
    world.put_node(node(vcores=8, gpus=4, epoch=1))
    world.wait(20)
    world.submit("claimant", "b", user="bob")
    world.nodes.send(ended_grants=ends(world.nodes.revoked(), slot_done=True))
    found = (await world.usage(tmp_path))[A]
    assert (found.used["gpu"], found.lost["gpu"], found.evicted_tasks) == (200, 120, 1)


async def test_a_gang_takes_one_row_even_if_its_tasks_end_one_by_one(world, tmp_path):
    world.submit("gang", "a", count=4)
    world.left = {("gang", index): 100 + index for index in range(4)}
    world.wait(200)
    assert len(world.rig.disk[PAST_RUNS]) == len(world.rig.disk[PAST_DEMANDS]) == 1
    assert (await world.usage(tmp_path))[A].used["gpu"] == pytest.approx(406)


async def test_a_demand_that_times_out_stops_waiting_then(world, tmp_path):
    world.submit("huge", "a", gpu=8, schedule_timeout_seconds=20)
    world.submit("refused", "nowhere")
    world.wait(50)
    world.delete("huge")
    assert (await world.usage(tmp_path, 0, 10))[A].waiting_demands == 1
    found = await world.usage(tmp_path)
    assert list(found) == [A] and (found[A].demands, found[A].waiting_demands) == (1, 0)


@pytest.mark.parametrize("seed", range(3))
async def test_the_parts_of_a_period_add_up_to_what_was_held(world, tmp_path, seed):
    pick, held = random.Random(seed).choice, 0
    for number in range(25):
        world.submit(str(number), pick("ab"), pick([1, 2]), pick([0.5, 1, 2]), pick([7, 40, 90]))
        if pick(range(8)) == 0:
            world.restart()
        for _ in range(pick([1, 15])):
            held += sum(grant.resources["gpu"] for grant in world.nodes.grants.values())
            world.wait(1)
    length = world.rig.now - 1000
    halves = [await world.usage(tmp_path, 0, 77), await world.usage(tmp_path, 77)]
    series = await world.series(tmp_path, 0, length, 7)
    assert sum(each.used["gpu"] for half in halves for each in half.values()) == pytest.approx(held)
    assert sum(map(sum, series.values())) * length / 7 == pytest.approx(held)


def client_of(scheduler):
    cluster = scheduler.cluster
    return ganger.AsyncClient(cluster.client_config(cluster.tokens.issue(ADMIN, 600)))


async def test_a_version_1_file_opens_whole(tmp_path):
    born, machine = time.time() - 100, node(gpus=2)
    body = demand(resources={"gpu": 2}, create_time=born)
    verdict = Verdict(demand_id="d", state=DEMAND_STATE_ACCEPTED, queue="root.default")
    grant = Grant(id=1, owner="ganger:jobs/", demand_id="d", request_id="r", node="n0", gpus=[0, 1])
    grant.MergeFrom(Grant(user="alice", queue="root.default", resources={"gpu": 2}))
    grant.state, grant.create_time = GRANT_STATE_ACTIVE, born
    bodies = body.SerializeToString(), verdict.SerializeToString()
    rows = {
        COUNTERS: {"demand": ("demand", 1), "grant": ("grant", 1)},
        Table("nodes", ("name", "body")): {"n0": ("n0", machine.SerializeToString())},
        Table("demands", DEMANDS.columns[:7]): {1: (1, grant.owner, 1, 1, 0, *bodies)},
        Table("grants", GRANTS.columns[:6]): {1: (1, 1, 0, 0, "", grant.SerializeToString())},
    }
    first = replace(SCHEMA, migrations=SCHEMA.migrations[:1])
    async with open_store(tmp_path / "scheduler.db", first) as store:
        await store.commit(rows)

    await (scheduler := Scheduler(tmp_path)).start()
    async with client_of(scheduler) as client:
        assert (await scheduler.owner(JOBS, body)).active() == [grant]
        found = await client.usage(born, born + 50)
        assert (found.entries[0].used["gpu"], found.entries[0].waiting_demands) == (100, 0)
        assert found.kept_from_time > born
        assert [each.node for each in (await client.history(0)).nodes] == [machine]
    await scheduler.stop()


async def test_the_history_is_bounded_by_rows_and_by_age(tmp_path):
    async def kept(client, condition):
        async with asyncio.timeout(10):
            while not condition(found := await client.history(0)):
                await asyncio.sleep(0.01)
        return found

    await (scheduler := Scheduler(tmp_path)).start(history_rows=3)
    async with client_of(scheduler) as client:
        owner = await scheduler.owner(JOBS, *map(demand, "abcdefgh"))
        await owner.send(removed_demands="abcdefgh")
        found = await kept(client, lambda found: len(found.demands) == 3 and found.kept_from_time)
        assert [each.demand.id for each in found.demands] == list("fgh")
    await scheduler.restart(history_days=1e-9)
    async with client_of(scheduler) as client:
        await kept(client, lambda found: not found.demands)
        for start, end, options in [
            (math.nan, None, {}),
            (-1, None, {}),
            (5, 5, {}),
            (0, math.inf, {}),
            (time.time() + 100, None, {}),
            (0, None, {"steps": 1001}),
            (0, None, {"resource": 'a"b'}),
        ]:
            with pytest.raises(ganger.GangerError) as refused:
                await client.usage_series(start, end, **options)
            assert refused.value.reason is ganger.Reason.INVALID_ARGUMENT
    await scheduler.stop()


@pytest.mark.parametrize(("used", "hours"), [({"vcores": 7200}, "CPU"), ({}, "TASK")])
def test_a_table_without_gpus_counts_what_there_is(capsys, used, hours):
    entry = UsageEntry(queue="root.a", used=used, task_seconds=7200)
    print_usage(Usage(entries=[entry]), ["queue"])
    headings, row = map(str.split, capsys.readouterr().out.splitlines()[2:])
    assert (headings[2:4], row[2]) == ([f"{hours}-HOURS", "LOST"], "2.00")


def test_names_stay_text_in_a_spreadsheet(capsys):
    names = ["+1", "-2", "=SUM(A1)", "@me", 'a"b,c']
    print_csv(Usage(entries=[UsageEntry(user=name) for name in names]), ["user"])
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [row["user"] for row in rows] == ["'+1", "'-2", "'=SUM(A1)", "'@me", 'a"b,c']
