import itertools
import sys
import sysconfig
from pathlib import Path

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
        (lambda: imru.JobSettings(checkpoint_every=0), "1 or more"),
        (lambda: imru.JobSettings(mapper_resources={"gpu": 1}), "as text"),
        (lambda: imru.Connection(interval=float("nan")), "above zero"),
        (lambda: imru.Connection(interval="2s"), "number of seconds"),
        (lambda: imru.Cluster(priority="high"), "whole number"),
        (lambda: imru.JobSettings(env={"SEED": 1}), "names to text"),
        (lambda: imru.start(Once()), "must be an imru.Job"),
        (lambda: job(result_handler="results"), "must be a function"),
        (lambda: job(input_codec=imru.PickleCodec), r"write PickleCodec\(\)"),
        (lambda: job(chunks=2), "split and join"),
        (lambda: imru.ArrayChunks(0), "at least one"),
        (lambda: job(partitions=[]), "an item for each mapper"),
        (lambda: job(partitions=iter([1])), "an item for each mapper"),
        (lambda: job(update=Once), r"write Once\(\)"),
        (lambda: imru.start(job(), imru.Local(evaluators=4)), "need 5 evaluators, not 4"),
        (lambda: imru.start(job(), imru.Cluster()), "no cluster is configured"),
        (imru.current_task, "code that an IMRU job runs"),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises(GangerError, match=message):
        make()


def test_connections_are_tried_for_300_times_2_seconds_and_sooner_at_first():
    delays = list(imru.Connection().delays())
    assert 600 <= sum(delays) < 602 and max(delays) == delays[-1] == 2
    for waited, delay in zip(itertools.accumulate(delays), delays[1:], strict=False):
        assert delay <= max(0.01, waited / 10)
    assert imru.merge().max_retries == 10
