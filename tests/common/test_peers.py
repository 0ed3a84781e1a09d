import pytest

from ganger import GangerError, Reason
from ganger.v1.stream_pb2 import Frame
from ganger_common.core.interface import Link, Outbox, Stored
from ganger_common.core.peers import Peers

SNAPSHOT = Frame(snapshot=True, database_id="theirs")


@pytest.mark.parametrize("newer_has_closed", [False, True])
def test_a_late_snapshot_on_an_older_stream_is_refused(newer_has_closed):
    peers, older, newer = Peers(Stored("ours"), Outbox()), Link("owner"), Link("owner")
    peers.admit(newer, "jobs", SNAPSHOT)
    if newer_has_closed:
        peers.drop(newer)
    with pytest.raises(GangerError) as refusal:
        peers.admit(older, "jobs", SNAPSHOT)
    assert refusal.value.reason is Reason.FENCED
    assert peers.link("jobs") is (None if newer_has_closed else newer)
