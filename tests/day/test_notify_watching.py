"""`ganger list --watch` and `ganger events` for the whole cluster."""

import json
import signal
import subprocess
from contextlib import closing, contextmanager

import ganger
from tests.cluster import GANGER, environment, unique, until


@contextmanager
def printing(path, config, *arguments):
    """Gives the command, whose `lines` are those that it has printed so far."""
    with (
        path.open("w") as file,
        subprocess.Popen([*GANGER, *arguments], stdout=file, env=environment(config)) as command,
    ):
        command.lines = lambda: path.read_text().split("\n")[:-1]
        try:
            yield command
        finally:
            command.kill()


def suspended(client, **options):
    manifest = ganger.command_job(["true"], name=unique())
    manifest["spec"].setdefault("runPolicy", {})["suspend"] = True
    return client.submit(manifest, **options).jobs[0]


def test_watchers_print_what_they_missed_in_a_restart_and_nothing_twice(cluster, tmp_path):
    admin, config = cluster.client, cluster.config_for(user := unique("ada"))
    with ganger.Client(config) as ada:
        ends, goes, stays = suspended(ada), suspended(ada), suspended(ada)
        foreign = suspended(admin)
        with (
            printing(tmp_path / "l", config, "list", "--watch", "--user", user, "--json") as jobs,
            printing(tmp_path / "e", config, "events", "-f", "--json") as events,
        ):
            until(lambda: len(jobs.lines()) == 3 and len(events.lines()) == 6)
            for command in (jobs, events):
                command.send_signal(signal.SIGSTOP)
            cluster.restart("jobs")
            ada.cancel(ends)
            ada.delete(goes)
            admin.cancel(foreign)
            admin.wait(brief := ada.cancel(suspended(ada)))
            for command in (jobs, events):
                command.send_signal(signal.SIGCONT)
            until(lambda: len(jobs.lines()) >= 6 and len(events.lines()) >= 10)
            ada.cancel(stays)
            until(lambda: len(jobs.lines()) >= 7 and len(events.lines()) >= 11)
    listed = [json.loads(line) for line in jobs.lines()]
    seen = [(each["metadata"]["name"], each["status"]["ganger"]["state"]) for each in listed]
    assert seen[:3] == [(job.name, "Suspended") for job in (ends, goes, stays)]
    assert set(seen[3:6]) == {(ends.name, "Failed"), (goes.name, "Deleted"), (brief.name, "Failed")}
    assert seen[6:] == [(stays.name, "Failed")]
    told = [(each["job"], each["reason"]) for each in map(json.loads, events.lines())]
    assert told[6:] == [
        (ends.name, "Cancelled"),
        *((brief.name, reason) for reason in ("Created", "Suspended", "Cancelled")),
        (stays.name, "Cancelled"),
    ]
    latest = list(admin.watch_events(limit=5, follow=False))
    assert [each.job.name for each in latest] == [foreign.name, *[brief.name] * 3, stays.name]


def test_a_watched_list_selects_as_a_list_does(cluster):
    client, run = cluster.client, unique()
    for labels in ({"seed": 1}, {"seed": 5}, {"seed": "x"}, {}):
        suspended(client, labels=labels | {"run": run})
    for term in ("seed", "!seed", "seed=1", "seed!=1", "seed>1", "seed<5", "seed notin (1,x)"):
        selector = f"run={run},{term}"
        with closing(client.watch_list(selector=selector)) as changes:
            watched = [job.name for job in next(changes)]
        assert watched[::-1] == [job.name for job in client.list_jobs(selector=selector)] != []


def test_a_job_is_followed_to_its_end_and_out_of_a_filter(cluster, tmp_path):
    job, config = suspended(cluster.client), cluster.config_path
    with (
        printing(tmp_path / "l", config, "list", "-w", "--state", "suspended") as jobs,
        printing(tmp_path / "e", config, "events", "-f", job.name) as events,
    ):
        until(lambda: len(jobs.lines()) == 2 and events.lines())
        cluster.client.resume(job)
        assert events.wait(60) == 0
        until(lambda: len(jobs.lines()) > 2)
    assert [line.split()[2] for line in jobs.lines()] == ["STATE", "Suspended", "Pending"]
    reasons = [each.reason for each in cluster.client.events(job)]
    assert [line.split()[1] for line in events.lines()] == ["REASON", *reasons]
