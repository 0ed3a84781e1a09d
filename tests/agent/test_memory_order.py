"""The order in which the kernel would kill tasks, by its own formula."""

from hypothesis import given
from hypothesis import strategies as st

from ganger_agent.process.usage import Usage, scores

TOTAL = 1_000_000
tasks = st.builds(
    lambda request, sizes: Usage(request, sum(sizes), dict(enumerate(sizes))),
    st.just(0) | st.integers(0, TOTAL),
    st.lists(st.integers(0, TOTAL // 4), min_size=1, max_size=4)
    | st.lists(st.integers(0, TOTAL), min_size=1, max_size=1),
)


def badness(usages, *, shield, least):
    adjustments = scores(usages, TOTAL, shield=shield)
    pairs = zip(usages, adjustments, strict=True)
    return [usage.largest + max(score, least) * TOTAL // 1000 for usage, score in pairs]


@given(st.lists(tasks, min_size=2, max_size=4), st.booleans(), st.sampled_from([0, -1000]))
def test_the_task_most_over_its_request_comes_first(usages, shield, least):
    while sum(usage.used for usage in usages) > TOTAL:
        usages.pop()
    worst = max(usage.excess for usage in usages) if usages else 0
    if worst > 0:
        found = badness(usages, shield=shield, least=least)
        assert usages[found.index(max(found))].excess >= worst - TOTAL // 500


def test_a_shielded_task_goes_after_a_smaller_process_that_is_no_tasks():
    innocent = Usage(TOTAL * 7 // 10, TOTAL * 6 // 10, {1: TOTAL * 6 // 10})
    assert badness([innocent], shield=True, least=-1000)[0] < TOTAL // 20
