import asyncio

import pytest

from ganger import GangerError, Reason
from ganger.v1.task_pb2 import LogChunk
from ganger_common.core.interface import Link, Outbox
from ganger_common.shell.mailbox import MAX_BACKLOG_BYTES
from ganger_common.shell.shell import running_shell
from ganger_common.storage.store import open_store
from tests.common.test_store import SCHEMA, THINGS


class Things:
    def __init__(self, stored, now):
        self.out = Outbox()
        self.names = [name for name, _ in stored.rows(THINGS)]
        self.alarm = None

    def add(self, name):
        self.names.append(name)
        self.out.put(THINGS, name, 0)
        self.out.effect(name)

    def closed(self, link, now):
        pass

    def advance(self, now):
        if self.alarm is not None and self.alarm <= now:
            self.alarm = None
            self.add("alarm")
        return self.alarm


@pytest.fixture
async def shell(tmp_path):
    effects = asyncio.Queue()
    async with (
        open_store(tmp_path / "test.db", SCHEMA) as store,
        running_shell(store, Things, effects.put_nowait) as shell,
    ):
        shell.effects = effects
        yield shell


async def stored(shell):
    return [name for (name,) in await shell.reader.query("SELECT name FROM things")]


async def names_once_rebuilt(shell):
    while True:
        try:
            return await shell.write(lambda core, now: list(core.names))
        except GangerError:
            await asyncio.sleep(0.01)


async def test_all_that_waits_goes_in_one_commit_before_any_answer(shell):
    statements = []
    shell.reader._writer.set_trace_callback(statements.append)
    names = [f"{number:03}" for number in range(200)]
    await asyncio.gather(*(shell.write(lambda core, now, n=n: core.add(n)) for n in names))
    assert await stored(shell) == names
    assert statements.count("COMMIT") == 1


async def test_a_timer_fires_with_no_other_event(shell):
    shell.post(lambda core, now: setattr(core, "alarm", now + 0.02))
    assert await shell.effects.get() == "alarm"
    assert await stored(shell) == ["alarm"]


async def test_a_full_disk_acknowledges_and_announces_nothing(shell):
    await shell.write(lambda core, now: core.add("kept"))
    shell.reader._writer.execute("PRAGMA max_page_count = 1")
    with shell.linked(Link("peer")) as mailbox, pytest.raises(GangerError, match="full") as refusal:
        await shell.write(lambda core, now: core.add("x" * 100_000))
    assert refusal.value.reason is mailbox.error.reason is Reason.STORAGE_FAILED
    assert await names_once_rebuilt(shell) == ["kept"]
    assert shell.effects.qsize() == 1
    shell.reader._writer.execute("PRAGMA max_page_count = 100000")
    await shell.write(lambda core, now: core.add("later"))
    assert await stored(shell) == ["kept", "later"]


async def test_a_question_beside_a_failed_write_is_answered_from_the_disk(shell):
    await shell.write(lambda core, now: core.add("kept"))
    shell.reader._writer.execute("PRAGMA max_page_count = 1")
    write = shell.write(lambda core, now: core.add("x" * 100_000))
    question = shell.read(lambda core, now: list(core.names))
    refusal, names = await asyncio.gather(write, question, return_exceptions=True)
    assert (refusal.reason, names) == (Reason.STORAGE_FAILED, ["kept"])


async def test_a_crash_of_the_core_leaves_nothing_half_done(shell):
    with pytest.raises(GangerError, match="internal"):
        await shell.write(lambda core, now: (core.add("half"), 1 / 0))
    assert await names_once_rebuilt(shell) == await stored(shell) == []


async def test_a_slow_reader_is_dropped(shell):
    link, chunk = Link("watch"), LogChunk(data=bytes(MAX_BACKLOG_BYTES // 2))
    with shell.linked(link) as mailbox:
        await shell.write(lambda core, now: [core.out.send(link, chunk) for _ in range(4)])
        with pytest.raises(GangerError) as dropped:
            await mailbox.get()
    assert dropped.value.reason is Reason.TOO_SLOW


async def test_rows_that_nothing_waits_on_share_a_commit_and_are_stored_all_the_same(shell):
    statements = []
    shell.reader._writer.set_trace_callback(statements.append)
    shell.post(lambda core, now: core.out.put(THINGS, "quiet", 0))
    await asyncio.sleep(0)
    await shell.write(lambda core, now: core.add("loud"))
    assert statements.count("COMMIT") == 1
    shell.post(lambda core, now: core.out.delete(THINGS, "loud"))
    while await stored(shell) != ["quiet"]:
        await asyncio.sleep(0.01)
