"""A fault changes no result, and a later caller goes on where an earlier one was."""

import os
import pickle
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from ganger import GangerError, imru
from ganger.imru import program
from ganger.imru.caller.checkpoint_files import default_path
from ganger.imru.mapper_state import TrackedMapper
from tests.cluster import environment, until
from tests.imru.jobs import Rounds, die, job

HERE = imru.InProcess()
ROUNDS = 7


def strike(faults, round):
    """`faults` has a mapper's index, or None for the update task, and a round for each attempt."""
    task = imru.current_task()
    if faults[task.attempt : task.attempt + 1] == [(task.index, round)]:
        die()


class Counting:
    def __init__(self, partition):
        self.lock, self.seen, self.add = threading.Lock(), [], self.sum
        self.rows = np.full(1000, float(partition))

    def sum(self):
        return sum(self.seen)

    def map(self, round):
        self.seen.append(round)
        if round == 4:
            self.rows += 1
            self.late = 100
        return self.add() + self.rows[0] + getattr(self, "late", 0) * len(self.seen)


class Slotted:
    __slots__ = ("random",)

    def __init__(self, partition):
        self.random = np.random.default_rng(partition)

    def map(self, round):
        return self.random.random()


class Streaming:
    def __init__(self, partition):
        self.batches = (partition * number for number in range(100))

    def map(self, round):
        return next(self.batches)


@imru.mapper
def appending(partition, round, seen):
    seen.append(round)
    return sum(seen)


def faulty(mapper, faults=()):
    faults = list(faults)

    class Update(Rounds):
        def update(self, reduced):
            strike(faults, self.round)
            return super().update(reduced)

    class Input:
        """Decoded in each mapper's task, just before `map`."""

        def encode(self, round):
            return [bytes([round])]

        def decode(self, parts):
            strike(faults, parts[0][0])
            return parts[0][0]

    settings = (lambda *_: {"seen": []}) if mapper is appending else None
    parts = {"partitions": range(3), "input_codec": Input(), "mapper_settings": settings}
    return job(mapper=mapper, update=Update(ROUNDS), **parts)


FAULTS = [(1, 1), (None, 3), (2, 4), (None, 5), (0, 6)]


@pytest.mark.parametrize("dear", [False, True], ids=["cheap", "dear"])
@pytest.mark.parametrize("mapper", [Counting, Slotted, Streaming, appending])
def test_faults_change_no_result_of_a_mapper_with_state(mapper, dear, monkeypatch):
    expected = imru.run(faulty(mapper), HERE)
    if dear:
        monkeypatch.setattr(program, "FREE_SECONDS", 0)
        monkeypatch.setattr(program, "CHECKPOINT_SHARE", 0)
    run = imru.start(faulty(mapper, FAULTS), HERE)
    assert (list(run), run.retries) == (expected, len(FAULTS))


def test_nor_do_they_in_processes(cluster):
    run = imru.start(faulty(Counting, [(None, 4), (2, 6)]), imru.Cluster(config=cluster.config))
    assert (list(run), run.retries) == (imru.run(faulty(Counting), HERE), 2)
    assert not list(run.checkpoint.parent.glob(f"{run.name}*"))


def test_only_what_a_mapper_changes_is_saved(tmp_path):
    class Loaded:
        def __init__(self):
            self.rows, self.calls = np.ones(10**6), 0
            self.mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")

        def map(self, _):
            self.calls += 1
            self.latest = [self.rows]

    class Declared(Loaded):
        checkpointed = ()

    np.save(tmp_path / "rows.npy", np.ones(10**4))
    first, second, declared = (TrackedMapper(each(), 1) for each in (Loaded, Loaded, Declared))
    for each in (first, declared):
        each.map(None)
    assert not declared.save().by_rank
    assert sum(map(len, saved := first.save().by_rank[1])) < 500
    assert second.restore(saved)
    assert second._mapper.calls == 1 and second._mapper.latest[0] is second._mapper.rows


def test_a_replacement_never_gets_a_partition_that_the_caller_has_changed():
    def changed_after_one_round(size):
        @imru.mapper
        def first(partition, round):
            strike([(0, 2)], round)
            return partition[0]

        rows = np.ones(size)
        run = imru.start(job(mapper=first, update=Rounds(2), partitions=[rows]), HERE)
        next(run)
        rows[0] = 9
        return list(run)

    assert changed_after_one_round(10) == [(2, 1)]
    with pytest.raises(imru.JobFailed, match="partition 0 has changed"):
        changed_after_one_round(10**6)


def test_a_run_that_is_left_or_fails_is_taken_up_where_it_was(tmp_path):
    class Buggy(Counting):
        def map(self, round):
            return super().map(round) if round < 6 else 1 / 0

    kept = imru.JobSettings(checkpoint=(path := tmp_path / "run"))
    with imru.start(faulty(Counting), HERE, kept) as run:
        results = [next(run) for _ in range(4)]
        with pytest.raises(GangerError, match="another run is using"):
            imru.start(faulty(Counting), HERE, kept)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(GangerError, match="a job with 3 mappers, and this one has 4"):
        imru.start(job(), HERE, kept)
    with pytest.raises(imru.UserCodeError, match="ZeroDivisionError"):
        results.extend(imru.start(faulty(Buggy), HERE, kept))
    results += imru.run(faulty(Counting), HERE, kept)
    assert results == imru.run(faulty(Counting), HERE)
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_checkpoint_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "notes").write_text("mine")
    with pytest.raises(GangerError, match="not an IMRU checkpoint"):
        imru.run(job(), HERE, imru.JobSettings(checkpoint=path))
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


def test_old_checkpoints_in_the_default_folder_go(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    paths = {days: default_path(f"{days}") for days in (29, 31)}
    paths[29].parent.mkdir(parents=True)
    for days, path in paths.items():
        path.touch()
        os.utime(path, (0, time.time() - days * 86400))
    assert list(default_path("new").parent.iterdir()) == [paths[29]]


CALLER = """
import operator, sys, time
from dataclasses import dataclass
from ganger import imru

@dataclass
class Total:
    value: int

class Summing:
    def __init__(self, partition):
        self.total = Total(0)

    def map(self, round):
        print("mapping", round)
        while round == 4 and sys_argv == ["hang"]:
            time.sleep(1)
        self.total.value += round
        return self.total.value

class Steps:
    def initialize(self):
        self.round = 1
        return imru.AnotherRound(1)

    def update(self, total):
        self.round += 1
        return imru.Done(Total(total)) if self.round > 5 else imru.AnotherRound(self.round)

sys_argv = sys.argv[2:]
job = imru.Job(mapper=Summing, reduce=operator.add, update=Steps(), partitions=range(2))
run = imru.start(job, imru.Cluster(), imru.JobSettings(checkpoint=sys.argv[1] or None))
print(run.checkpoint, flush=True)
if sys_argv:
    time.sleep(600)
print(*run)
"""


def test_a_later_caller_resumes_from_one_that_was_killed_and_another_fetches_the_result(cluster):
    def caller(path, *words):
        line = [sys.executable, "-c", CALLER, path, *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(line, env=environment(cluster.config_path), **pipes)

    def saved(path):
        with open(path, "rb") as file:  # noqa: PTH123
            file.readline()
            return pickle.load(file)

    def killed_when(process, condition):
        with process:
            try:
                path = process.stdout.readline().strip()
                until(lambda: os.path.exists(path) and condition(*saved(path)))  # noqa: PTH110
            finally:
                process.kill()
            return path, process.stderr.read()

    path, _ = killed_when(caller("", "hang"), lambda _, checkpoint, *rest: checkpoint[0] == 3)
    _, said = killed_when(caller(path, "idle"), lambda *fields: fields[-1])
    assert "going on after round 3" in said and "mapping 1" not in said
    jobs = len(cluster.client.list_jobs())
    assert caller(path).communicate()[0].splitlines()[1] == "Total(value=30)"
    assert len(cluster.client.list_jobs()) == jobs
