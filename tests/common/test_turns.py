import pytest

from ganger import GangerError, Reason
from ganger_common.core.interface import Stored
from ganger_common.core.turns import SILENT_SECONDS, Turns
from tests.common.test_shell import Things
from tests.common.test_store import THINGS


@pytest.fixture
def core():
    return Things(Stored("test"), 0)


@pytest.fixture
def told():
    return []


@pytest.fixture
def turns(told):
    return Turns(
        lambda *sent: told.append(sent), told.append, told.extend, lambda *a: told.append(a)
    )


def test_a_caller_who_comes_during_a_commit_waits_for_the_next(core, turns, told):
    core.add("a")
    turns.wait("first")
    turn = turns.begin(core, 0)
    core.add("b")
    turns.wait("second")
    assert (list(turn.decisions.writes[THINGS]), told) == (["a"], [])
    turns.finish(turn)
    assert told == ["a", ("first", None)]
    turns.finish(turns.begin(core, 0))
    assert told[2:] == ["b", ("second", None)]


def test_a_failed_commit_also_fails_those_who_came_during_it(core, turns, told):
    core.add("a")
    turns.wait("first")
    turns.begin(core, 0)
    turns.wait("second")
    turns.fail(fault := GangerError(Reason.STORAGE_FAILED, "full"))
    assert told == [("first", fault), ("second", fault)]


def test_more_silent_rows_do_not_put_off_the_first(core, turns):
    for name, now in (("a", 0), ("b", SILENT_SECONDS / 2)):
        core.out.delete(THINGS, name)
        turn = turns.begin(core, now)
        assert (turn.decisions.writes, turn.deadline) == ({}, SILENT_SECONDS)
        turns.finish(turn)
    assert list(turns.begin(core, SILENT_SECONDS).decisions.writes[THINGS]) == ["a", "b"]


def test_the_last_turn_holds_nothing_back(core, turns):
    core.out.delete(THINGS, "a")
    assert turns.begin(core, 0, last=True).decisions.writes == {THINGS: {"a": None}}
