import itertools
import sys
import sysconfig
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from ganger import GangerError, imru
from ganger.imru.caller import driver
from tests.imru.jobs import Once, job


def test_settings_merge_in_any_order():
    parts = [
        imru.Local(evaluators=8),
        imru.Local(evaluators=8, directory="runs"),
        imru.JobSettings(max_retries=0) | imru.Connection(retries=5),
        imru.JobSettings(mapper_resources="gpu=1,memory=2Gi"),
    ]
    [merged] = {imru.merge(*order) for order in itertools.permutations(parts)}
    assert merged.runtime == imru.Local(evaluators=8, directory="runs")
    assert (merged.max_retries, merged.connection.patience) == (0, 10)
    assert merged.mapper_resources == {"vcores": 1, "memory": 2048, "gpu": 1}
    assert merged.update_resources == {"vcores": 1, "memory": 512}


def test_a_path_agrees_with_its_text():
    merged = imru.Cluster(config="client.toml") | imru.Cluster(config=Path("client.toml"))
    assert merged.runtime == imru.Cluster(config="client.toml")


def test_tasks_get_the_callers_own_import_path_even_under_its_prefix(monkeypatch):
    project = Path(sys.prefix, "project")
    monkeypatch.syspath_prepend(project)
    sent = driver._import_path()
    assert str(project) in sent
    assert sysconfig.get_path("stdlib") not in sent and sysconfig.get_path("purelib") not in sent


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: imru.Local() | imru.Cluster(), "the runtime is Local and Cluster"),
        (lambda: imru.Cluster(queue="a") | imru.Cluster(queue="b"), "queue is 'a' and 'b'"),
        (lambda: imru.JobSettings(max_retries=0) | imru.JobSettings(max_retries=1), "0 and 1"),
        (lambda: imru.merge(imru.Local), "is not a setting"),
        (lambda: imru.JobSettings(name="My Job"), "lower-case"),
        (
            lambda: imru.JobSettings(checkpoint_every=0),
            "checkpoint_every must be a whole number from 1",
        ),
        (lambda: imru.JobSettings(mapper_resources=4), "mapper_resources must"),
        (lambda: imru.JobSettings(update_resources="gpu"), "update_resources: "),
        (lambda: imru.JobSettings(name=7), "name must be text"),
        (lambda: imru.JobSettings(max_retries=True), "max_retries must"),
        (lambda: imru.JobSettings(show_output="no"), "show_output must"),
        (lambda: imru.JobSettings(checkpoint=True), "checkpoint must"),
        (lambda: imru.Local(directory=3), "directory must"),
        (lambda: imru.Cluster(config={}), "config must"),
        (lambda: imru.Cluster(queue=["a"]), "queue must"),
        (lambda: imru.Cluster(python=3.11), "python must"),
        (lambda: imru.ResultWriter(None), "path must"),
        (lambda: imru.read_results("results", codec="json"), "codec must"),
        (lambda: imru.mapper("f"), "function must"),
        (lambda: imru.start(job(mapper_settings=lambda *_: 1)), "mapper_settings returns"),
        (lambda: imru.Connection(interval=0), "above zero"),
        (lambda: imru.Connection(interval=float("nan")), "interval must"),
        (lambda: imru.Cluster(priority="high"), "whole number"),
        (lambda: imru.JobSettings(env={"SEED": None}), r"env\['SEED'\] must"),
        (lambda: imru.start(Once()), "must be an imru.Job"),
        (lambda: job(result_handler="results"), "must be a function"),
        (lambda: job(input_codec=imru.PickleCodec), r"write PickleCodec\(\)"),
        (lambda: job(chunks=2), "split and join"),
        (lambda: imru.ArrayChunks(0), "elements must"),
        (lambda: job(partitions=[]), "an item for each mapper"),
        (lambda: job(partitions=4), "an item for each mapper"),
        (lambda: job(update=Once), r"write Once\(\)"),
        (lambda: imru.start(job(), imru.Local(evaluators=4)), "need 5 evaluators, not 4"),
        (lambda: imru.start(job(), imru.Cluster()), "no cluster is configured"),
        (imru.current_task, "code that an IMRU job runs"),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises(GangerError, match=message):
        make()


def test_settings_are_taken_as_python_users_write_them():
    written = imru.JobSettings(
        mapper_resources={"cpu": np.int64(2), "memory": "4Gi"},
        env={"SEED": 1, "DATA": Path("/data")},
        max_retries=np.int32(3),
    )
    merged = imru.merge(None, [written, imru.Connection(retries=2.0, interval="1m")])
    assert merged.mapper_resources == {"vcores": 2, "memory": 4096}
    assert merged.job.env == {"SEED": "1", "DATA": "/data"}
    assert (type(merged.max_retries), merged.connection.patience) == (int, 120)
    assert imru.Connection(interval=timedelta(seconds=3)) == imru.Connection(interval=3)
    assert imru.Cluster(python="./python").python == "./python"


@pytest.mark.parametrize("form", [iter, set, tuple, lambda items: dict.fromkeys(items).keys()])
def test_partitions_may_be_any_collection(form):
    expected = imru.run(job(partitions=[1, 2, 3]), imru.InProcess())
    assert imru.run(job(partitions=form([1, 2, 3])), imru.InProcess()) == expected


def test_connections_are_tried_for_300_times_2_seconds_and_sooner_at_first():
    delays = list(imru.Connection().delays())
    assert 600 <= sum(delays) < 602 and max(delays) == delays[-1] == 2
    for waited, delay in zip(itertools.accumulate(delays), delays[1:], strict=False):
        assert delay <= max(0.01, waited / 10)
    assert imru.merge().max_retries == 10
