"""TrainJobs on a cluster, with shell commands for programs."""

import json

import pytest

import ganger
from ganger.v1 import job_pb2
from tests.cluster import unique, until
from tests.jobs.train_jobs import replicated, runtime, sdk_command, train_job


def sh(script):
    return ["sh", "-c", script]


def status(cluster, job):
    """Its conditions, and for each replicated job the counts that are 1."""
    found = cluster.json("get", job.name)["status"]
    conditions = [(each["type"], each["status"], each["reason"]) for each in found["conditions"]]
    jobs = {each["name"]: {key for key in each if each[key] == 1} for each in found["jobsStatus"]}
    return conditions, jobs


def until_logged(cluster, job, text, times):
    until(lambda: cluster.log(job).count(text) == times, f"{text!r} in the log")


def test_a_stock_runtime_runs_with_no_set_up(cluster, tmp_path):
    name = unique()
    job = train_job(name=name, command=sh("echo node $PET_NODE_RANK of $PET_NNODES"))
    (path := tmp_path / "job.yaml").write_text(json.dumps(job))
    cluster.ganger("submit", path, "--dry-run")
    assert "[node-0-1] node 1 of 2" in cluster.ganger("run", path).stdout
    assert cluster.ganger("logs", name, "--replica", "node-1").stdout == "node 1 of 2\n"
    assert "TrainJob" in cluster.ganger("list").stdout
    shown = cluster.json("get", name)
    assert (shown["kind"], shown["spec"]["trainer"]) == ("TrainJob", job["spec"]["trainer"])
    assert shown["status"].keys() == {"conditions", "jobsStatus", "ganger"}
    done = [("Complete", "True", "AllJobsCompleted")], {"node": {"succeeded"}}
    assert status(cluster, cluster.client.get(name)) == done
    path.write_text(json.dumps(shown))
    cluster.ganger("run", path, "--replace")


def test_steps_run_in_order_and_once_through_a_suspension_and_a_retry(cluster, tmp_path):
    fetch = sh("[ -e tried ] || { touch tried; exit 1; }; echo $STORAGE_URI >> data")
    train = "cat data; until [ -e go ]; do sleep .05; done; [ $GANGER_ATTEMPT = 2 ] && touch model"
    theirs = runtime(
        replicated("dataset-initializer", "dataset-initializer", command=fetch),
        replicated(after={"dataset-initializer": "Complete"}),
        replicated("export", "", after={"node": "Complete"}, command=["mv", "model", "exported"]),
    )
    initializer = {"initializer": {"dataset": {"storageUri": "s3://clicks"}}}
    manifest = train_job("mine", name=unique(), command=sh(train), spec=initializer)
    [job] = cluster.client.submit(manifest, theirs, working_directory=tmp_path).jobs
    until_logged(cluster, job, "s3://clicks", 2)
    cluster.until_job(job, lambda found: found.replica_statuses["node"].active == 2)
    fetched = {"dataset-initializer": {"succeeded"}}
    assert status(cluster, job) == ([], fetched | {"node": {"active", "ready"}, "export": set()})

    cluster.ganger("suspend", job.name)
    cluster.until_job(job, lambda found: found.settled)
    held = fetched | {"node": {"suspended"}, "export": {"suspended"}}
    assert status(cluster, job) == ([("Suspended", "True", "Suspended")], held)
    assert cluster.json("get", job.name)["spec"]["suspend"] is True

    cluster.ganger("resume", job.name)
    (tmp_path / "go").touch()
    ended = cluster.client.wait(job)
    assert (ganger.succeeded(ended), ended.retries) == (True, 2), cluster.log(job)
    assert (tmp_path / "data").read_text() == "s3://clicks\n"
    assert (tmp_path / "exported").exists()


def test_a_job_is_running_from_its_initializer_to_its_end(cluster, tmp_path):
    fetch = sh("until [ -e go ]; do sleep .05; done")
    theirs = runtime(
        replicated("model-initializer", "model-initializer", command=fetch),
        replicated(after={"model-initializer": "Complete"}),
    )
    manifest = train_job("mine", name=unique(), command=["true"])
    [job] = cluster.client.submit(manifest, theirs, working_directory=tmp_path).jobs
    cluster.until_job(job, lambda found: found.state == job_pb2.JOB_STATE_RUNNING)
    assert cluster.client.explain(job).message.startswith("it is running on")
    states = set()
    for found in cluster.client.watch(job):
        (tmp_path / "go").touch()
        states.add(found.state)
        if ganger.finished(found):
            break
    assert states == {job_pb2.JOB_STATE_RUNNING, job_pb2.JOB_STATE_SUCCEEDED}


@pytest.mark.parametrize(
    ("script", "spec", "reason"),
    [("exit 3", {}, "FailedJobs"), ("sleep 60", {"activeDeadlineSeconds": 1}, "DeadlineExceeded")],
)
def test_a_failure_has_trainers_reason(cluster, script, spec, reason):
    manifest = train_job("mine", name=unique(), command=sh(script), spec=spec)
    [job] = cluster.client.submit(manifest, runtime(replicated(job={"backoffLimit": 0}))).jobs
    assert cluster.client.wait(job).state == job_pb2.JOB_STATE_FAILED
    assert status(cluster, job)[0] == [("Failed", "True", reason)]


def test_a_stored_job_keeps_its_runtime(start_cluster):
    cluster = start_cluster(nodes=1)
    site = cluster.directory / "site.yaml"
    theirs = runtime(replicated(command=["echo", "as submitted"]))
    site.write_text(json.dumps({"trainingRuntimes": [theirs]}))
    [job] = cluster.client.submit(train_job("mine", command=None, spec={"suspend": True})).jobs
    site.write_text("{}")
    cluster.restart("jobs")
    cluster.ganger("resume", job.name)
    assert ganger.succeeded(cluster.client.wait(job))
    assert cluster.log(job, follow=True).count("as submitted") == 2


def test_a_function_from_the_sdk_leaves_the_file_that_it_came_from(cluster, tmp_path):
    (source := tmp_path / "train.py").write_text("# The user's own work.\n")
    code = "def train():\n    import os\n    print('in', os.getcwd())\n\ntrain()"
    manifest = train_job(name=unique(), command=sdk_command(code))
    [job] = cluster.client.submit(manifest, working_directory=tmp_path).jobs
    assert ganger.succeeded(cluster.client.wait(job))
    assert cluster.log(job, follow=True).count(f"in {tmp_path}\n") == 2
    assert source.read_text() == "# The user's own work.\n"
    assert not list(tmp_path.glob("*-train.py"))
