"""The shell over every backend in `BACKENDS`, which it knows only as a `Store`."""

import asyncio
from functools import partial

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


def fill_sqlite(store, full):
    store._writer.execute(f"PRAGMA max_page_count = {1 if full else 100_000}")


BACKENDS = {"sqlite": (lambda folder: open_store(folder / "test.db", SCHEMA), fill_sqlite)}
"""How to open each, and how to make it full or not."""


class CountingStore:
    def __init__(self, store):
        self.load, self.query, self._commit = store.load, store.query, store.commit
        self.commits = 0

    async def commit(self, writes):
        self.commits += 1
        await self._commit(writes)


@pytest.fixture(params=BACKENDS)
async def shell(request, tmp_path):
    effects, (opened, fill) = asyncio.Queue(), BACKENDS[request.param]
    async with (
        opened(tmp_path) as store,
        running_shell(CountingStore(store), Things, effects.put_nowait) as shell,
    ):
        shell.effects, shell.set_full = effects, partial(fill, store)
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
    names = [f"{number:03}" for number in range(200)]
    await asyncio.gather(*(shell.write(lambda core, now, n=n: core.add(n)) for n in names))
    assert await stored(shell) == names
    assert shell.reader.commits == 1


async def test_a_timer_fires_with_no_other_event(shell):
    shell.post(lambda core, now: setattr(core, "alarm", now + 0.02))
    assert await shell.effects.get() == "alarm"
    assert await stored(shell) == ["alarm"]


async def test_a_full_disk_acknowledges_and_announces_nothing(shell):
    await shell.write(lambda core, now: core.add("kept"))
    shell.set_full(True)
    with shell.linked(Link("peer")) as mailbox, pytest.raises(GangerError, match="full") as refusal:
        await shell.write(lambda core, now: core.add("x" * 100_000))
    assert refusal.value.reason is mailbox.error.reason is Reason.STORAGE_FAILED
    assert await names_once_rebuilt(shell) == ["kept"]
    assert shell.effects.qsize() == 1
    shell.set_full(False)
    await shell.write(lambda core, now: core.add("later"))
    assert await stored(shell) == ["kept", "later"]


async def test_a_question_beside_a_failed_write_is_answered_from_the_disk(shell):
    await shell.write(lambda core, now: core.add("kept"))
    shell.set_full(True)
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
    shell.post(lambda core, now: core.out.put(THINGS, "quiet", 0))
    await asyncio.sleep(0)
    await shell.write(lambda core, now: core.add("loud"))
    assert shell.reader.commits == 1
    shell.post(lambda core, now: core.out.delete(THINGS, "loud"))
    while await stored(shell) != ["quiet"]:
        await asyncio.sleep(0.01)
