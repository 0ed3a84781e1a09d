from concurrent.futures import ThreadPoolExecutor

import pytest

from ganger import imru
from ganger.imru.caller import result_queue


def test_a_job_waits_for_a_caller_that_falls_behind(monkeypatch):
    monkeypatch.setattr(result_queue, "MAX_WAITING_BYTES", 3000)
    box, result = result_queue.Outbox(), [memoryview(bytes(2000))]
    box.put(result)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(box.put, result)
        with pytest.raises(TimeoutError):
            second.result(0.05)
        assert box.take() == result
        second.result()
        third = pool.submit(box.put, result)
        box.abandon()
        third.result()
    assert box.take() is None


def test_a_failure_after_the_final_result_is_ignored():
    box = result_queue.Outbox()
    box.put([], last=True)
    box.end(imru.JobFailed("too late"))
    assert (box.take(), box.take()) == ([], None)
