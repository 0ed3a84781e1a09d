from ganger.v1.nodes_pb2 import TasksWanted
from ganger.v1.scheduler_pb2 import GrantUpdate
from ganger.v1.tokens_pb2 import Revocation, RevokeTokensRequest
from ganger_common.core.interface import Link
from ganger_common.identity import Identity, Role
from ganger_nodes.core.core import OWNER
from tests.nodes.rig import Rig, snapshot

ADMIN = Identity("ada", Role.ADMIN)
EVE = Revocation(subject="user:eve", revoke_time=1000)


def revoke_eve(rig):
    revocations, _ = rig.core.tokens.revoke(ADMIN, RevokeTokensRequest(users=["eve"]), 1000)
    rig.settle()
    return revocations


def test_each_service_hears_of_one_at_once_and_in_every_snapshot():
    rig = Rig()
    revocations = revoke_eve(rig)
    for link in (rig.scheduler, rig.owner):
        assert rig.heard(link, "revocations") == [EVE]
    rig.send(rig.scheduler, GrantUpdate(revocations=[EVE]))
    assert rig.core.revocations.is_confirmed("scheduler", revocations)
    assert not rig.core.revocations.is_confirmed("jobs", revocations)
    rig.restart()
    rig.connect_scheduler()
    rig.connect_owner()
    for link in (rig.scheduler, rig.owner):
        assert list(rig.sent[link][0].revocations) == [EVE]


def test_one_that_only_a_peer_has_is_stored_and_passed_on():
    rig = Rig()
    rig.send(rig.owner, TasksWanted(revocations=[EVE]))
    rig.send(rig.owner, TasksWanted(revocations=[Revocation(subject="user:eve", revoke_time=5)]))
    assert rig.heard(rig.scheduler, "revocations") == [EVE]
    rig.restart()
    assert rig.core.revocations.times == {"user:eve": 1000}


def test_a_persons_stream_neither_brings_nor_gets_any():
    rig, link = Rig(), Link(OWNER, Identity("jobs", Role.ADMIN))
    rig.send(link, TasksWanted(frame=snapshot(""), revocations=[EVE]))
    assert not rig.core.revocations.times
    assert not rig.core.revocations.is_confirmed("jobs", revoke_eve(rig))
    assert not rig.heard(link, "revocations")
