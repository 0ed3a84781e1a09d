"""A job's time limit beside its queue's lifetimes."""

import pytest

from ganger.v1.demand_pb2 import (
    DEMAND_STATE_ACCEPTED,
    DEMAND_STATE_EXPIRED,
    DEMAND_STATE_REJECTED,
    Verdict,
)
from ganger.v1.scheduler_pb2 import NodeCapacity
from ganger_scheduler.core.storage.tables import DEMANDS
from tests.scheduler.service.builders import JOBS, demand, ends, node
from tests.scheduler.service.rig import Rig

HOUR = 3600


@pytest.fixture
def rig():
    rig = Rig()
    rig.apply("queues: {default: {max_lifetime: 1h, default_lifetime: 10m}}")
    return rig


def test_a_limit_above_the_lifetime_is_refused_unless_the_job_is_resumed(rig):
    rig.nodes(node())
    day = {"time_limit_seconds": 24 * HOUR}
    jobs = rig.owner(JOBS, demand("new", **day), demand("old", allow_shorter_lifetime=True, **day))
    assert jobs.verdicts["new"].state == DEMAND_STATE_REJECTED
    assert "--time 1h, or activeDeadlineSeconds: 3600" in jobs.verdicts["new"].message
    assert jobs.active("old") and "before its time limit" in jobs.verdicts["old"].warnings[0]
    rig.wait(HOUR)
    assert jobs.verdicts["old"].state == DEMAND_STATE_EXPIRED


def test_the_default_lifetime_is_only_for_a_job_with_no_limit(rig):
    rig.nodes(node())
    jobs = rig.owner(JOBS, demand("plain"), demand("long", time_limit_seconds=HOUR))
    rig.wait(HOUR - 1)
    assert jobs.verdicts["plain"].state == DEMAND_STATE_EXPIRED and jobs.active("long")


@pytest.mark.parametrize("restart", [False, True])
def test_waiting_does_not_shorten_a_run_that_has_a_limit(rig, restart):
    asked = [demand(name, time_limit_seconds=HOUR) for name in ("first", "second", "third")]
    nodes, jobs = rig.nodes(node(vcores=1)), rig.owner(JOBS, *asked)
    rig.wait(3000)
    jobs.send(removed_demands=["first"])
    nodes.send(ended_grants=ends(jobs.revoked()))
    rig.wait(HOUR - 1)
    assert jobs.verdicts["third"].state == DEMAND_STATE_EXPIRED
    if restart:
        rig.crash()
        nodes, jobs = rig.nodes(node(vcores=1)), rig.owner(JOBS, *asked[1:])
    assert jobs.active("second")
    rig.wait(1)
    assert jobs.verdicts["second"].state == DEMAND_STATE_EXPIRED


@pytest.mark.parametrize("before_upgrade", [False, True])
def test_a_shorter_lifetime_spares_the_jobs_that_were_accepted(before_upgrade):
    rig = Rig()
    asked = [demand("plain"), demand("long", time_limit_seconds=24 * HOUR)]
    rig.nodes(node())
    rig.owner(JOBS, *asked)
    if before_upgrade:
        place = DEMANDS.columns.index("verdict")
        for serial, row in rig.disk[DEMANDS].items():
            (verdict := Verdict.FromString(row[place])).ClearField("lifetime_seconds")
            rig.disk[DEMANDS][serial] = (
                *row[:place],
                verdict.SerializeToString(),
                *row[place + 1 :],
            )
        rig.crash()
    rig.apply("queues: {default: {max_lifetime: 1h}}")
    rig.crash(down_for=2 * HOUR)
    rig.nodes(node())
    jobs = rig.owner(JOBS, *asked)
    jobs.send(demands=[demand("long", time_limit_seconds=24 * HOUR, priority=3)])
    assert {each.state for each in jobs.verdicts.values()} == {DEMAND_STATE_ACCEPTED}
    assert len(jobs.active()) == 2


def test_a_run_goes_on_when_a_member_is_replaced_and_ends_after_its_grace():
    rig = Rig()
    nodes = rig.nodes(*(node(name, vcores=1, address=name) for name in "xyz"))
    jobs = rig.owner(
        JOBS, demand("gang", 2, time_limit_seconds=1000, scheduling={"grace_seconds": 60})
    )
    began = rig.now
    rig.wait(900)
    nodes.send(nodes=[NodeCapacity(name=jobs.active()[0].node, gone=True)])
    assert [grant.run_start_time for grant in jobs.active()] == [began, began]
    jobs.send(demands=[demand("next", 2)])
    assert rig.explain("next").start_time == began + 1060


@pytest.mark.parametrize(("grace", "backfills"), [(0, True), (200, False)])
def test_backfill_must_end_in_time_with_its_grace(grace, backfills):
    rig = Rig()
    rig.nodes(node(vcores=2))
    jobs = rig.owner(JOBS, demand("running", time_limit_seconds=1000), demand("gang", 2))
    jobs.send(
        demands=[demand("short", time_limit_seconds=900, scheduling={"grace_seconds": grace})]
    )
    assert bool(jobs.active("short")) == backfills
