"""What is kept of logs, in real directories."""

import resource
import signal
from contextlib import contextmanager

import pytest

from ganger.errors import GangerError, Reason
from ganger_agent.keeper.segments import SegmentWriter, list_segments
from ganger_agent.process.logs.directories import Logs
from ganger_common.rpc.streams import background_tasks
from tests.agent.harness import eventually

BUDGET = 2**20


def lines(count):
    return b"".join(b"%09d\n" % number for number in range(count))


class Node:
    def __init__(self, directory):
        self.directory = directory
        self.logs = Logs(directory, BUDGET)

    def begin(self, task_id, user="ada", limit=2**27):
        self.logs.create(task_id, exist_ok=False)
        self.logs.record(task_id, {"user": user})
        self.logs.hold(task_id)
        return SegmentWriter(self.logs.path(task_id), limit)

    def run(self, task_id, output=b"", user="ada", exit_code=0):
        writer = self.begin(task_id, user)
        writer.write(output)
        writer.close()
        self.logs.record(task_id, {"result": {"outcome": "EXITED", "exit_code": exit_code}})
        self.logs.hold(task_id, writer.size)
        self.logs.release(task_id)

    def chunks(self, task_id):
        offset = 0
        while (chunk := self.logs.read(task_id, offset)) is not None:
            offset = chunk.offset + len(chunk.data)
            yield chunk

    def text(self, task_id):
        return b"".join(chunk.data for chunk in self.chunks(task_id))

    def kept(self):
        return {path.name for path in self.directory.iterdir()}

    async def tidy(self):
        async with background_tasks(self.logs.keep_within_budget()):
            await eventually(lambda: self.logs._total <= BUDGET)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path / "logs")


async def test_a_chatty_user_is_cut_and_others_keep_all(node):
    node.run("old", lines(20_000), user="bob")
    node.run("job-a-0-0", lines(30_000), exit_code=1)
    for attempt in range(1, 11):
        node.run(f"job-a-0-{attempt}", lines(30_000), exit_code=1)
    await node.tidy()
    assert len(node.kept()) == 12
    assert (node.text("old"), node.text("job-a-0-0")) == (lines(20_000), lines(30_000))
    start, end = node.chunks("job-a-0-1")
    assert (start.data, end.data) == (lines(102), lines(30_000)[end.offset :])
    assert end.offset % 10 == 0 and "start and the end" in end.gap_cause


async def test_a_crash_loop_loses_its_own_repeats_and_keeps_its_first_failure(node):
    node.run("job-b-0-0", b"bob's\n", user="bob")
    node.run("job-earlier-0-0", b"done\n")
    for attempt in range(300):
        node.run(f"job-a-0-{attempt}", b"trace\n", exit_code=int(attempt >= 3))
    await node.tidy()
    assert {f"job-a-0-{n}" for n in (0, 3, 280, 299)} <= node.kept()
    assert (node.text("job-b-0-0"), node.text("job-earlier-0-0")) == (b"bob's\n", b"done\n")
    for read in (lambda: node.logs.check_owner("job-a-0-4", None), lambda: node.text("job-a-0-1")):
        with pytest.raises(GangerError, match=r"has removed the log .* 1 MiB") as caught:
            read()
        assert caught.value.reason is Reason.NOT_FOUND


async def test_first_failures_go_last_but_leave_room_for_the_rest(node):
    for number in range(150):
        node.run(f"job-bad{number}-0-0", exit_code=1)
    for number in range(150):
        node.run(f"job-good{number}-0-0")
    await node.tidy()
    assert "job-bad149-0-0" in node.kept() and "job-good0-0-0" not in node.kept()
    for number in range(150, 300):
        node.run(f"job-bad{number}-0-0", exit_code=1)
    node.run("job-fresh-0-0")
    await node.tidy()
    assert "job-fresh-0-0" in node.kept()


async def test_a_running_tasks_log_is_cut_under_its_writer(node):
    text = lines(250_000)
    writer = node.begin("running", limit=2**21)
    writer.write(text[:1_500_000])
    node.logs.hold("running", writer.size)
    await node.tidy()
    writer.write(text[1_500_000:])
    writer.close()
    chunks = list(node.chunks("running"))
    assert all(text.startswith(chunk.data, chunk.offset) for chunk in chunks)
    assert sum(bool(chunk.gap_cause) for chunk in chunks) == 1
    kept = node.text("running")
    assert kept.startswith(text[:1000]) and kept.endswith(text[1_499_000:])


@contextmanager
def files_cannot_grow():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_output_that_the_disk_does_not_take_is_counted(node):
    writer = node.begin("t")
    writer.write(b"one\n")
    with files_cannot_grow():
        for _ in range(100):
            writer.write(b"lost\n")
    assert writer.length == 9, "a follower is woken once"
    writer.write(b"two\n")
    with files_cannot_grow():
        writer.write(b"lost\n")
        writer.close()
    found = [(each.offset, each.data, "disk" in each.gap_cause) for each in node.chunks("t")]
    assert found == [(0, b"one\n", False), (504, b"two\n", True), (513, b"", True)]


async def test_a_log_that_lost_its_start_to_an_earlier_version_reads_and_grows(node):
    node.begin("t").close()
    for start in (1000, 2000):
        (node.directory / "t" / str(start)).write_bytes(lines(100))
    directory = node.logs.path("t")
    writer = SegmentWriter(directory, 2**27, list_segments(directory))
    writer.write(b"more\n")
    writer.close()
    assert [(chunk.offset, bool(chunk.gap_cause)) for chunk in node.chunks("t")] == [
        (1000, True),
        (2000, False),
    ]
    assert node.text("t") == lines(100) + lines(100) + b"more\n"
