from ganger.v1.jobs_pb2 import JobRef, SubmitJobsRequest
from ganger_common.core.idempotency import KEPT_BYTES, KEPT_SECONDS, Replies
from ganger_common.core.interface import Outbox, Stored
from ganger_common.identity import Identity, Role


def test_a_user_who_fills_the_room_loses_only_their_own_answers():
    replies = Replies(Stored("db"), Outbox())

    def ask(user, request_id, answer, now=0):
        caller, request = Identity(user, Role.USER), SubmitJobsRequest(request_id=request_id)
        return replies.once(
            caller, "Submit", request, JobRef, now, lambda: JobRef(name=answer)
        ).name

    ask("ada", "a", "first")
    for number in range(10):
        ask("bob", str(number), "x" * (KEPT_BYTES // 4))
    assert ask("ada", "a", "second") == "first"
    assert ask("bob", "0", "again") == "again"
    ask("bob", "late", "", now=KEPT_SECONDS)
    assert ask("ada", "a", "third", now=KEPT_SECONDS) == "third"
