"""Revocations in the fault simulation: each reaches every disk, and none is confirmed too soon."""

import pytest

from ganger.v1.tokens_pb2 import RevokeTokensRequest
from ganger_common.core.interface import Outbox
from ganger_common.core.revocations import REVOCATIONS
from tests.faults.clock import START, Violation, require
from tests.faults.people import ADMIN
from tests.faults.world import World


def on_disk(process):
    return dict(process.disk[REVOCATIONS].values())


def run_with_revocations(seed):
    world = World(seed)
    clock, nodes, acknowledged = world.clock, world.nodes, []

    def revoke(user):
        if nodes.core is not None and not nodes.frozen_until:
            request = RevokeTokensRequest(users=[user])
            nodes.write(lambda core, now: core.tokens.revoke(ADMIN, request, now)[0], answered)

    def answered(revocations):
        if revocations is not None:
            acknowledged.append(revocations)
            for seconds in (0, 0.005, 0.02, 0.1, 1):
                clock.after(seconds, check_confirmations, revocations)

    def check_confirmations(revocations):
        for peer in (world.scheduler, world.jobs) if nodes.core else ():
            if nodes.core.revocations.is_confirmed(peer.name, revocations):
                require(has(peer, revocations), "confirmed before it was stored", peer.name)

    def has(process, revocations):
        return all(on_disk(process).get(who, 0) >= time for who, time in revocations.items())

    for number in range(12):
        clock.at(START + 0.2 + 19 * clock.random.random(), revoke, f"user-{number % 5}")
    world.run()
    for service in world.services:
        require(all(has(service, each) for each in acknowledged), "one was lost", service.name)
    return len(acknowledged)


def test_through_crashes_and_broken_streams():
    assert sum(map(run_with_revocations, range(25))) > 100


def test_a_service_that_does_not_store_them_is_caught(monkeypatch):
    put = Outbox.put

    def put_the_rest(out, table, *row):
        if table is not REVOCATIONS:
            put(out, table, *row)

    monkeypatch.setattr(Outbox, "put", put_the_rest)
    with pytest.raises(Violation, match="confirmed before it was stored"):
        run_with_revocations(0)
