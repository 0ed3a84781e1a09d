"""Queues, preemption and the scheduler's API, with real processes."""

import getpass
import os
import signal
import subprocess
import sys

import pytest

import ganger
from ganger.v1.job_pb2 import JOB_STATE_RUNNING, JOB_STATE_SUCCEEDED
from ganger.v1.task_pb2 import TASK_OUTCOME_STOPPED
from tests.cluster import REPOSITORY, LocalCluster, environment, unique, until

AS_ROOT = os.geteuid() == 0
# A root agent runs tasks under their users' accounts, so these have to exist.
ANN, BOB = ("nobody", "daemon") if AS_ROOT else ("ann", "bob")

QUEUES = f"""
preemption: {{grace: 60s}}
mappings: [{{groups: [vision], queue: vision}}, {{users: [{BOB}], queue: speech}}]
queues:
  vision:
    capacity: 0%
    submit: {{groups: [vision]}}
    default_partition: big
    partitions: {{big: {{capacity: 100%}}}}
  speech: {{capacity: 0%, submit: [{BOB}], access: []}}
  a: 50%
  b: 50%
"""
# It says when it has had SIGTERM, and exits 0 when the test lets it. A later attempt just ends.
VICTIM = """
[ "$GANGER_ATTEMPT" = 0 ] || exit 0
trap 'touch signalled; until [ -e go ]; do sleep 0.02; done; exit 0' TERM
touch ready
sleep 600 & wait
"""


@pytest.fixture(scope="module")
def _teams(tmp_path_factory):
    directory = tmp_path_factory.mktemp("teams")
    (directory / "queues.yaml").write_text(QUEUES)
    size = {"vcores": 4, "memory": 4096}
    teams = LocalCluster(directory / "cluster", 2, size, directory / "queues.yaml").start()
    teams.client.label_nodes(["node-1"], partition="big")
    yield teams
    teams.stop()


@pytest.fixture
def teams(_teams):
    """node-0 is unlabelled, and node-1 is in the partition `big`."""
    yield _teams
    for job in _teams.client.list_jobs():
        _teams.client.delete(job)
    _teams.client.apply_queues("queues.yaml", QUEUES)
    until(lambda: not any(node.tenants for node in _teams.client.list_nodes()), "an empty cluster")


def submit(client, script, *, vcores=1, directory="/", **options):
    manifest = ganger.command_job(
        ["/bin/sh", "-c", script], name=unique(), resources={"vcores": vcores}
    )
    return client.submit(manifest, working_directory=directory, **options).jobs[0]


def start_victim(teams, directory):
    """A job of queue a that holds all of node-0."""
    victim = submit(teams.client, VICTIM, vcores=4, directory=directory, queue="a")
    until((directory / "ready").exists, "the victim to start")
    return victim


def test_two_users_jobs_land_in_their_queues_and_partitions(teams):
    with (
        ganger.Client(teams.config_for(ANN, ["vision"])) as ann,
        ganger.Client(teams.config_for(BOB)) as bob,
    ):
        jobs = [submit(client, "id -un") for client in (ann, bob)]
        with pytest.raises(ganger.GangerError, match=rf"{BOB} may not submit to .*vision") as acl:
            submit(bob, "true", queue="vision")
    assert acl.value.reason == "FORBIDDEN" and len(teams.client.list_jobs()) == 2

    places = [(ANN, "root.vision", "node-1"), (BOB, "root.speech", "node-0")]
    for job, (user, queue, node) in zip(jobs, places, strict=True):
        assert teams.client.wait(job, 60).state == JOB_STATE_SUCCEEDED
        job = teams.client.get(job)
        assert (job.user, job.queue) == (user, queue)
        assert job.replicas[0].attempts[0].status.node == node
        assert teams.log(job).strip() == (user if AS_ROOT else getpass.getuser())


def test_a_live_apply_survives_a_restart_and_disturbs_nothing(teams, tmp_path):
    running = start_victim(teams, tmp_path)
    file = tmp_path / "open.yaml"
    file.write_text(QUEUES.replace("submit: {groups: [vision]}", f"submit: [{BOB}]"))
    assert "root.vision" in teams.ganger("queues", "apply", file).stdout

    teams.restart("scheduler")
    assert teams.client.get_queue_config().text == file.read_text()
    with ganger.Client(teams.config_for(BOB)) as bob:
        assert bob.wait(submit(bob, "true", queue="vision"), 60).state == JOB_STATE_SUCCEEDED
    assert len(teams.client.get(running).replicas[0].attempts) == 1
    assert not (tmp_path / "signalled").exists()
    (tmp_path / "go").touch()


def test_a_victim_gets_its_grace_keeps_its_place_and_spends_no_retry(teams, tmp_path):
    victim = start_victim(teams, tmp_path)
    later = submit(teams.client, "true", vcores=4, queue="a")
    claimant = submit(teams.client, "true", vcores=2, queue="b")
    until((tmp_path / "signalled").exists, "SIGTERM")
    assert teams.client.explain(claimant).reason == "PREEMPTING"
    (tmp_path / "go").touch()

    ended = teams.client.wait_all([claimant, victim, later], 60)
    assert {job.state for job in ended} == {JOB_STATE_SUCCEEDED}
    victim = teams.client.get(victim)
    evicted, resumed = (attempt.status for attempt in victim.replicas[0].attempts)
    assert (evicted.outcome, evicted.exit_code, victim.retries) == (TASK_OUTCOME_STOPPED, 0, 0)
    starts = [teams.client.get(job).replicas[0].attempts[0].status for job in (claimant, later)]
    assert evicted.end_time <= starts[0].start_time < resumed.start_time < starts[1].start_time
    told = [event.message for event in teams.client.events(victim) if event.reason == "Preempted"]
    assert claimant.name in told[0] and "root.b" in told[0]


def test_preemption_works_while_the_jobs_service_is_stopped(teams, tmp_path):
    victim = start_victim(teams, tmp_path)
    (tmp_path / "go").touch()
    jobs_pid = teams.pid("jobs")
    os.kill(jobs_pid, signal.SIGSTOP)
    try:
        output = run_example(teams, "--queue=b", "--resources=vcores=2", "--", "echo", "took over")
    finally:
        os.kill(jobs_pid, signal.SIGCONT)
    assert "took over" in output and (tmp_path / "signalled").exists()
    ended = teams.client.wait(victim, 60)
    assert (ended.state, ended.retries) == (JOB_STATE_SUCCEEDED, 0)


def test_a_lazy_victim_is_in_the_ledger_and_runs_on_until_its_room_is_needed(teams, tmp_path):
    def killable():
        return {q.path: sum(len(s.killable_grants) for s in q.shares) for q in list_queues()}

    list_queues = teams.client.list_queues
    teams.client.apply_queues("lazy.yaml", QUEUES.replace("grace: 60s", "grace: 60s, lazy: true"))
    victim = start_victim(teams, tmp_path)
    claimant = submit(teams.client, "true", vcores=2, queue="b")
    until(lambda: killable()["root.a"], "a mark")
    shown = teams.json("queues", "show")["queues"]
    ledger = {path: shown[path]["partitions"][""]["killable"].get("vcores") for path in shown}
    assert (ledger["root"], ledger["root.a"]) == (4, 4) and not ledger["root.b"]

    teams.client.delete(claimant)
    until(lambda: not killable()["root"], "the mark to be withdrawn")
    assert not (tmp_path / "signalled").exists()

    teams.client.apply_queues("lazy.yaml", QUEUES.replace("grace: 60s", "grace: 0.2s, lazy: true"))
    claimant = submit(teams.client, "true", vcores=2, queue="b")
    ended = teams.client.wait_all([claimant, victim], 60)
    assert [(job.state, job.retries) for job in ended] == [(JOB_STATE_SUCCEEDED, 0)] * 2
    assert len(teams.client.get(victim).replicas[0].attempts) == 2


def test_the_example_client_runs_tasks_where_it_asked_and_gives_the_room_back(teams):
    where = ["--queue=vision", "--label=big", "--node=node-1", "--strict"]
    config = teams.config_for(ANN, ["vision"])
    output = run_example(
        teams,
        "--count=2",
        "--priority=5",
        *where,
        "--",
        "/bin/sh",
        "-c",
        "echo on $PORT",
        config=config,
    )
    assert "accepted in root.vision at priority 5" in output
    assert output.count("on node-1 exited with code 0") == 2
    assert len({line for line in output.splitlines() if line.startswith("on ")}) == 2
    assert not any(share.used for queue in teams.client.list_queues() for share in queue.shares)


def run_example(cluster, *arguments, config=None):
    command = [sys.executable, REPOSITORY / "examples/scheduler_client.py", *arguments]
    variables = environment(config or cluster.config_path)
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_time_limit_above_the_lifetime_is_refused_but_an_older_job_resumes(start_cluster):
    own = start_cluster(nodes=1)
    older = own.submit_command("sleep", "600", submit={"time_limit": 86400})
    own.client.suspend(older)
    own.client.apply_queues("q.yaml", "queues: {default: {max_lifetime: 1h}}")
    assert "--time 1h" in own.ganger("submit", "--time", "24h", "--", "true", expect=2).stderr
    own.client.resume(older)
    own.until_job(older, lambda job: job.state == JOB_STATE_RUNNING)
