"""Dependencies on a real cluster."""

import pytest

import ganger
from tests.cluster import unique, until


def gate(path):
    return ["sh", "-c", f"until [ -e {path} ]; do sleep 0.05; done"]


def test_a_chain_is_shown_and_outlives_a_restart_and_its_parent(cluster, tmp_path):
    client, name = cluster.client, unique()
    manifest = ganger.command_job(gate(tmp_path / "go"), name=unique())
    manifest["spec"].setdefault("runPolicy", {})["ttlSecondsAfterFinished"] = 0
    [parent] = client.submit(manifest).jobs
    cluster.ganger("submit", "--name", name, "--after", parent.name, "--", "ls", tmp_path / "go")
    rescue = cluster.submit_command("true", submit={"after_failure": parent})
    cluster.restart("jobs")
    assert client.explain(name).message == f"it waits for {parent.name} to succeed"
    assert f"Pending (for {parent.name} to succeed)" in cluster.ganger("list").stdout
    assert f"after {parent.name}" in cluster.ganger("get", name).stdout
    (tmp_path / "go").touch()
    done = client.wait(name, 60)
    assert ganger.succeeded(done)
    [shown] = ganger.as_manifest(done)["status"]["ganger"]["dependencies"]
    assert (shown["kind"], shown["uid"], shown["met"]) == ("after", parent.uid, True)
    assert client.wait(rescue, 60).conditions[-1].reason.endswith("DependencyNeverSatisfied")
    late = client.submit(ganger.command_job(["true"]), after=[rescue, name])
    assert "will not run" in late.warnings[0]


@pytest.mark.parametrize("parent", ["nobody", "", " , ", 7, [None]])
def test_a_parent_that_is_no_job_is_refused(cluster, parent):
    name = unique()
    with pytest.raises(ganger.GangerError, match="after"):
        cluster.submit_command("true", name=name, submit={"after": parent})
    assert name not in [job.name for job in cluster.client.list_jobs()]


def test_a_failed_chain_is_taken_up_by_rerunning_it_in_order(cluster, tmp_path):
    client, script = cluster.client, tmp_path / "step.sh"
    parent = cluster.submit_command("sh", script)
    child = cluster.submit_command("true", submit={"after": parent})
    until(lambda: client.get(child).settled, "the child to be filed")
    script.write_text(gate(tmp_path / "go")[-1])
    for job in (parent, child):
        client.rerun(job.name)
    assert client.explain(child.name).reason == "DEPENDENCY"
    (tmp_path / "go").touch()
    assert ganger.succeeded(client.wait(child.name, 60))


def test_one_failed_member_fails_an_array_for_the_arrays_that_wait(cluster):
    parent = cluster.submit_command("sh", "-c", "exit $GANGER_ARRAY_INDEX", submit={"array": "0-1"})
    never, rescue = (
        cluster.submit_command("true", submit={"array": "0-1", flag: parent})
        for flag in ("after", "after_failure")
    )
    never, rescue = cluster.client.wait_all([never, rescue], 60)
    assert never.conditions[-1].reason.endswith("DependencyNeverSatisfied")
    assert (never.array.succeeded, rescue.array.succeeded) == (0, 2)


def test_one_command_reruns_parents_first_and_stops_children_first(cluster, tmp_path):
    client, script, study = cluster.client, tmp_path / "step.sh", unique("study")
    options = {"labels": {study: "yes"}}
    parent = cluster.submit_command("sh", script, submit=options | {"array": "0"})
    child = cluster.submit_command("true", submit=options | {"after": f"{parent.name}-0"})
    last = cluster.submit_command("true", submit=options | {"after_any": child})
    names = [last.name, child.name, parent.name]
    until(lambda: all(client.get(name).settled for name in names), "the chain to be filed")
    script.write_text(gate(tmp_path / "go")[-1])
    cluster.ganger("rerun", *names)
    assert [client.get(name).held for name in names] == [True, True, False]
    said = cluster.ganger("cancel", "-l", study).stdout
    assert said.splitlines() == [f"{name} cancelled" for name in names]
    assert client.get(last.name).held
