"""Arrays on a real cluster, through the command and the SDK."""

import json

import pytest

import ganger
from ganger.errors import GangerError, Reason
from ganger.jobs.status import cancelled, state_name
from tests.cluster import LocalCluster, unique, until

SLEEP = "echo began; exec sleep 600"
QUEUES = """
queues:
  default: {weight: 1}
  small: {weight: 1, max_jobs: 3}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("arrays")
    (queues := directory / "queues.yaml").write_text(QUEUES)
    started = LocalCluster(directory / "up", 1, "vcores=8,memory=16Gi", queues).start()
    yield started
    started.stop()


def sweep(cluster, script, **options):
    return cluster.submit_command("sh", "-c", script, submit=options)


def members(cluster, array, **filters):
    return cluster.client.list_jobs(array=array, **filters)


def test_a_sweep_runs_each_member_once_within_its_throttle_through_kills(cluster, tmp_path):
    name, runs, gate = unique("sweep"), tmp_path / "runs", tmp_path / "gate"
    script = (
        f"echo +$GANGER_ARRAY_INDEX >> {runs}; until [ -e {gate} ]; do sleep 0.02; done; "
        f"echo $GANGER_JOB of $GANGER_ARRAY_SIZE; echo -$GANGER_ARRAY_INDEX >> {runs}"
    )
    cluster.ganger("submit", "--name", name, "--array", "0-29%4", "--", "sh", "-c", script)
    cluster.until_job(name, lambda job: job.array.running == 4)
    [line] = [each for each in cluster.ganger("list").stdout.splitlines() if name in each]
    assert "26 waiting, 4 running" in line
    assert cluster.client.explain(f"{name}-17").reason == "THROTTLED"
    gate.touch()
    for number, service in enumerate(("jobs", "scheduler", "nodes"), 1):
        cluster.until_job(name, lambda job, n=number: job.array.succeeded >= 5 * n)
        cluster.restart(service)
    assert "all 30" in cluster.client.wait(name, 60).conditions[-1].message
    marks = runs.read_text().split()
    assert sorted(marks) == sorted(f"{sign}{index}" for sign in "+-" for index in range(30))
    signs = "".join(mark[0] for mark in marks)
    assert max(signs.count("+", 0, end) - signs.count("-", 0, end) for end in range(60)) == 4
    assert [each.name for each in members(cluster, name)] == [f"{name}-{i}" for i in range(30)]
    logs = cluster.ganger("logs", name).stdout.splitlines()
    assert logs == [f"[{i}-worker-0] {name}-{i} of 30" for i in range(30)]


def test_run_gives_each_member_its_row_and_fails_if_one_does(cluster, tmp_path):
    name, table = unique("table"), tmp_path / "trials.csv"
    table.write_bytes(b'\xef\xbb\xbfLR , NOTE,CODE\r\n1e-3, "a, $b" ,0\r\n0.10,,3\r\n,,\r\n')
    script = 'echo "$LR|$NOTE"; exit $CODE'
    done = cluster.ganger(
        "run", "--name", name, "--parameters", table, "--", "sh", "-c", script, expect=1
    )
    assert sorted(done.stdout.splitlines()) == ["[0-worker-0] 1e-3|a, $b", "[1-worker-0] 0.10|"]
    assert "1 failed, of 2 members" in done.stderr
    status = cluster.json("get", name)["status"]["ganger"]["array"]
    assert (status["succeeded"], status["failed"]) == (1, 1)
    assert "no replica" in cluster.ganger("logs", name, "--replica", "ps", expect=2).stderr
    assert f"{name}-1" in cluster.ganger("events", name).stdout
    [failed] = cluster.json("list", "--array", name, "--state", "failed")
    assert failed["status"]["ganger"]["member"] == {"array": name, "index": 1}


def test_members_that_are_not_made_answer_and_can_be_stopped(cluster):
    client, array = cluster.client, sweep(cluster, SLEEP, array="0-99999%1")
    late = client.get(f"{array.name}-7000")
    assert (state_name(late), late.member.made) == ("Pending", False)
    assert json.loads(late.manifest)["metadata"]["name"] == late.name
    assert cluster.log(late) == "" and client.events(late) == []
    assert cancelled(client.cancel(f"{array.name}-7"))
    assert client.get(array).array.cancelled == 1
    listed = [state_name(each) for each in members(cluster, array, limit=1500)]
    assert listed[1:] == ["Pending"] * 6 + ["Failed"] + ["Pending"] * 1492
    with pytest.raises(GangerError, match="name one of its members"):
        list(client.exec(array, ["true"]))
    watch, followed = client.watch(late), client.logs(array, follow=True)
    assert next(followed).data == b"began\n"
    assert state_name(next(watch)) == "Pending"
    client.cancel(array)
    assert [cancelled(each) for each in watch] == [True]
    assert client.wait(array, 30).array.cancelled == 100_000
    cluster.until_job(array, lambda job: job.settled)
    assert cancelled(client.wait(late.name, 30))
    assert cluster.log(array) == "began\n" and list(followed) == []
    client.delete(array)
    for index in (0, 7, 7000):
        with pytest.raises(GangerError, match="no job named"):
            client.get(f"{array.name}-{index}")


def test_a_job_can_wait_for_an_array_or_a_member_and_an_array_for_a_job(cluster):
    client = cluster.client
    first = cluster.submit_command("sleep", "600")
    array = sweep(cluster, "true", array=[2, 4, 40], after_any=first)
    children = [sweep(cluster, "true", after=each) for each in (array, f"{array.name}-40")]
    assert client.explain(f"{array.name}-40").reason == client.explain(array).reason == "DEPENDENCY"
    client.cancel(first)
    assert all(map(ganger.succeeded, client.wait_all([f"{array.name}-4", *children], 30)))


def test_names_do_not_clash(cluster):
    client, name = cluster.client, unique("names")

    def submit(name, **options):
        return cluster.submit_command("true", name=name, submit=options)

    def refused(name, **options):
        with pytest.raises(GangerError) as error:
            submit(name, **options)
        return error.value.reason is Reason.ALREADY_EXISTS

    client.wait(submit(f"{name}-3"), 30)
    assert refused(name, array="0-5") and refused(name, array="0-5", replace=True)
    client.wait(submit(name, array="0-2"), 30)
    assert refused(f"{name}-2") and refused(f"{name}-2", replace=True)
    client.delete(f"{name}-2")
    assert refused(f"{name}-2")
    again = submit(name, array="0,2", replace=True)
    assert client.wait(again, 30).array.succeeded == 2
    assert [each.member.index for each in members(cluster, name)] == [0, 2]
    assert ganger.succeeded(client.wait(submit(f"{name}-1"), 30))


def test_a_queues_limit_on_jobs_refuses_no_member(cluster):
    array = sweep(cluster, "true", array=range(12), queue="small")
    assert cluster.client.wait(array, 30).array.succeeded == 12


def test_an_array_fills_the_cluster_and_keeps_its_place(cluster, tmp_path):
    gate, order = tmp_path / "gate", tmp_path / "order"
    script = f"until [ -e {gate}-$GANGER_ARRAY_INDEX ] || [ -e {gate} ]; do sleep 0.02; done"
    array = sweep(cluster, script, array="0-499")
    cluster.until_job(array, lambda job: job.array.running == 8)
    later = sweep(cluster, f"touch {order}")
    (tmp_path / "gate-0").touch()
    until(lambda: members(cluster, array, states="Running")[-1].member.index == 8)
    assert not order.exists()
    cluster.client.suspend(array)
    assert ganger.succeeded(cluster.client.wait(later, 30))
    cluster.until_job(array, lambda job: job.settled)
    cluster.client.resume(array)
    cluster.until_job(array, lambda job: job.array.running == 8)
    cluster.client.delete(array, force=True)


@pytest.mark.parametrize("indices", ["5-1", "0-999999999999", "0-9%0"])
def test_a_bad_range_stores_nothing(cluster, indices):
    name = unique("bad")
    done = cluster.ganger("submit", "--name", name, "--array", indices, "--", "true", expect=2)
    assert "--array" in done.stderr
    assert name not in [job.name for job in cluster.client.list_jobs()]


def test_a_rerun_is_of_the_failed_members_alone(cluster, tmp_path):
    client, runs, mended = cluster.client, tmp_path / "runs", tmp_path / "mended"
    script = f"echo $GANGER_ARRAY_INDEX | tee -a {runs}; [ -e {mended} ] || exit $CODE"
    name = sweep(cluster, script, parameters=[{"CODE": code} for code in (0, 1, 0, 1, 1)]).name
    cluster.ganger("wait", name, expect=1)
    client.wait(client.rerun(f"{name}-1"), 30)
    assert client.wait(name, 30).array.failed == 3
    cluster.restart("jobs")
    mended.touch()
    cluster.ganger("rerun", name)
    assert client.wait(name, 30).array.succeeded == 5
    assert "".join(sorted(runs.read_text().split())) == "011123344"
    assert [each.name for each in members(cluster, name)] == [f"{name}-{i}" for i in range(5)]
    assert members(cluster, name, states="Failed") == []
    assert cluster.log(f"{name}-1@2") == "1\n"
    assert [job.name for job in client.list_jobs() if name in job.name] == [name]
    assert "no failed" in cluster.ganger("rerun", name, expect=2).stderr
    client.delete(name)
    with pytest.raises(GangerError, match="no job named"):
        client.get(f"{name}-1@2")


def test_members_are_rerun_while_others_run_and_after_a_cancellation(cluster, tmp_path):
    client, gate = cluster.client, tmp_path / "gate"
    script = f"[ -e {gate} ] || {{ [ $GANGER_ARRAY_INDEX != 0 ] && exec sleep 600; }}"
    array = sweep(cluster, script, array="0-3%1")
    cluster.until_job(f"{array.name}-1", lambda job: state_name(job) == "Running")
    cluster.until_job(f"{array.name}-0", lambda job: job.settled)
    [again] = client.rerun(array).jobs
    assert (again.uid, again.array.failed, again.array.waiting) == (array.uid, 0, 3)
    client.cancel(array)
    cluster.until_job(array, lambda job: job.settled)
    gate.touch()
    client.rerun(f"{array.name}-2")
    ended = client.wait(array.name, 30).array
    assert (ended.succeeded, ended.cancelled) == (1, 3)
    assert ganger.succeeded(client.wait(client.rerun(array.name), 30))


def test_a_failed_array_says_why_a_member_could_not_start(cluster):
    name = unique()
    done = cluster.ganger("run", "--name", name, "--array", "3", "--", "no-such-program", expect=1)
    assert f"the last to fail was {name}-3: " in done.stderr
    assert "cannot run 'no-such-program'" in done.stderr
