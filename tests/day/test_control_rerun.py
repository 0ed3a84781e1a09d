"""Reruns on a real cluster."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

import ganger
from ganger.v1 import jobs_pb2
from ganger_common.storage.interface import Schema
from ganger_common.storage.store import open_store
from ganger_jobs.reconciler.storage import tables
from tests.cluster import unique, until


def refused(reason, words, call, *arguments, **options):
    with pytest.raises(ganger.GangerError, match=words) as caught:
        call(*arguments, **options)
    assert caught.value.reason == reason


def test_a_rerun_is_as_submitted_and_the_old_runs_are_kept(cluster, tmp_path):
    client, script = cluster.client, "echo $WORD >> runs; wc -l < runs; echo $WORD"
    options = {"env": {"WORD": "hush"}, "working_directory": tmp_path, "labels": {"a": "b"}}
    first = cluster.submit_command("sh", "-c", script, submit=options)
    name = client.wait(first, 60).name
    assert f"the run before is now {name}@1" in cluster.ganger("rerun", name).stdout
    second = client.wait(name, 60)
    assert second.uid != first.uid and second.labels == {"a": "b"}
    [third] = client.rerun(name).jobs
    cluster.restart("jobs")
    assert client.wait(name, 60).uid == third.uid
    logs = [cluster.log(each, replica="worker-0") for each in (f"{name}@1", f"{name}@2", name)]
    assert logs == ["1\nhush\n", "2\nhush\n", "3\nhush\n"]
    refused("WRONG_STATE", "earlier run", client.rerun, first)
    client.delete(f"{name}@1")
    assert client.get(name).uid == third.uid


def test_only_a_job_that_is_over_is_rerun_and_it_stays_its_owners(cluster):
    name = unique()
    with (
        ganger.Client(cluster.config_for(owner := unique("alice"))) as alice,
        ganger.Client(cluster.config_for("bob")) as bob,
    ):
        alice.submit(ganger.command_job(["true"], name=name, resources={"gpu": 64}))
        refused("WRONG_STATE", "wait for it or cancel it", alice.rerun, name)
        alice.cancel(name)
        refused("FORBIDDEN", "may not rerun", bob.rerun, name)
    assert cluster.client.rerun(name).jobs[0].user == owner
    cluster.client.cancel(name)
    cluster.client.revoke_tokens(users=[owner])
    refused("FORBIDDEN", "revoked", cluster.client.rerun, name)


async def test_a_repeated_request_reruns_once(cluster):
    job = cluster.submit_command("true")
    until(lambda: cluster.client.get(job).settled)
    request = jobs_pb2.ChangeJobRequest(request_id=unique(), job={"name": job.name})
    async with ganger.AsyncClient(cluster.config) as client:
        call = client.connection.call, client.connection.jobs.RerunJob
        first, second = await asyncio.gather(*(call[0](call[1], request) for _ in range(2)))
    assert first.jobs[0].uid == second.jobs[0].uid


def test_a_secret_that_was_taken_away_stops_a_rerun(cluster):
    site, name = cluster.directory / "site.yaml", unique()
    before = site.read_text() if site.exists() else ""
    manifest = ganger.command_job(["true"], name=name)
    [group] = next(value for key, value in manifest["spec"].items() if "Specs" in key).values()
    group["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "hub"}}]
    try:
        with ganger.Client(cluster.config_for("carol")) as carol:
            site.write_text("secrets: {hub: {data: {KEY: x}, users: [carol]}}")
            carol.wait(carol.submit(manifest), 60)
            carol.wait(carol.rerun(name), 60)
            site.write_text("secrets: {hub: {data: {KEY: x}, users: [somebody]}}")
            refused("FORBIDDEN", "no longer allows carol the Secret 'hub'", carol.rerun, name)
    finally:
        site.write_text(before)


def test_a_rerun_waits_for_the_rerun_of_its_parent(cluster, tmp_path):
    client = cluster.client
    parent = cluster.submit_command("test", "-e", tmp_path / "mended")
    child = cluster.submit_command("true", submit={"after": parent})
    assert not ganger.succeeded(client.wait(child, 60))
    (tmp_path / "mended").touch()
    client.rerun(parent)
    assert ganger.succeeded(client.wait(client.rerun(child), 60))
    client.delete(parent.name)
    assert ganger.succeeded(client.wait(client.rerun(child.name), 60))


async def test_an_older_database_keeps_its_labels_and_the_specs_that_it_has(tmp_path):
    path, schema = tmp_path / "jobs.db", tables.SCHEMA
    async with open_store(path, Schema("jobs", schema.migrations[:1], [])):
        pass
    manifests = ['{"metadata": {"labels": {"a": "b", "n": 1, "t": true}}}', "{}", "{}", "broken"]
    with closing(sqlite3.connect(path)) as database, database:
        database.executemany("INSERT INTO manifests VALUES (?, ?)", enumerate(manifests))
        database.execute("INSERT INTO specs VALUES (1, 'who', 'what')")
    async with open_store(path, schema) as store:
        assert await store.query("SELECT number, spec FROM submitted") == [(0, None), (1, "what")]
        labels = await store.query("SELECT * FROM labels ORDER BY name")
        assert labels == [(0, "a", "b"), (0, "n", "1"), (0, "t", "true")]
        await store.commit({tables.SUBMITTED: {0: None}})
        assert not await store.query("SELECT * FROM labels")
