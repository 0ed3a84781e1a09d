"""Jobs in real processes, on the shared cluster."""

import os
from pathlib import Path

import numpy as np
import pytest

import ganger
from ganger import imru
from ganger.jobs.status import state_name
from tests.imru.jobs import Rounds, job


def test_large_arrays_and_local_code_give_what_they_give_in_process(cluster, capsys):
    class Scaled:
        def __init__(self, rows):
            print(os.environ.get("WORD"), len(rows), end="")
            self.rows = rows

        def map(self, round):
            return self.rows / round

    rows = list(np.random.default_rng(0).normal(size=(3, 300_000)))
    scaling = job(mapper=Scaled, reduce=np.add, update=Rounds(3), partitions=rows)
    variables = imru.JobSettings(env={"WORD": "loaded"})
    with imru.start(scaling, imru.Cluster(config=cluster.config), variables) as run:
        results = list(run)
    assert "mapper-2 | loaded 300000" in capsys.readouterr().err
    np.testing.assert_equal(results, imru.run(scaling, imru.InProcess()))
    ended = cluster.client.get(run.name)
    assert (ended.kind, state_name(ended), ended.settled) == ("IMRUJob", "Succeeded", True)
    assert len(ended.manifest) < 2000


def test_an_exception_reaches_the_caller_after_the_results_before_it(cluster):
    @imru.mapper
    def fragile(partition, round):
        return 1 // (round - 2)

    failing = job(mapper=fragile, update=Rounds(5), partitions=[0])
    run = imru.start(failing, imru.Cluster(config=cluster.config_path))
    assert next(run) == (1, -1)
    with pytest.raises(imru.UserCodeError, match=r"(?s)mapper-0.*in fragile.*1 // ") as caught:
        next(run)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    ended = cluster.client.get(run.name)
    assert (state_name(ended), ended.retries, ended.settled) == ("Failed", 0, True)
    assert "ZeroDivisionError" in cluster.log(ended, replica="mapper-0")


def test_a_job_that_cannot_start_says_why(cluster):
    nowhere = imru.Cluster(config=cluster.config, python=Path("/no/such/python"))
    with pytest.raises(imru.JobFailed, match="/no/such/python"):
        imru.run(job(partitions=[0]), nowhere)
    with pytest.raises(ganger.GangerError, match="nonesuch"):
        imru.start(job(), imru.Cluster(config=cluster.config, queue="nonesuch"))
