"""What a reader of logs is told of output and attempts that are not kept."""

import json
import re
import shutil

from tests.cluster import until


def directory_of(cluster, job):
    status = cluster.client.get(job).replicas[0].attempts[0].status
    return cluster.directory / "agents" / status.node / "logs" / status.task_id


def test_a_gap_is_a_line_that_says_how_much_is_missing(cluster):
    job = cluster.client.wait(cluster.submit_command("printf", "start\\nhal"))
    assert cluster.client.keep_logs(job)
    next(cluster.directory.glob(f"kept-logs/job-{job.uid}-*")).unlink()
    (directory_of(cluster, job) / str(9 + 3 * 2**20)).write_text("end\n")
    note = "ganger: 3 MiB of output is missing here: its node keeps only the start and the end"
    text = cluster.ganger("logs", job.name).stdout
    assert re.fullmatch(f"start\nhal\n{note}.*\nend\n", text)
    assert text == cluster.ganger("logs", job.name, "--follow").stdout
    assert text.encode() == b"".join(cluster.client.read_log(job, "worker-0"))
    records = map(json.loads, cluster.ganger("logs", job.name, "--json").stdout.splitlines())
    assert [(each["line"], each.get("missing_bytes")) for each in records] == list(
        zip(text.splitlines(), (None, None, 3 * 2**20, None), strict=True)
    )
    shutil.rmtree(directory_of(cluster, job))
    assert "has removed the log" in cluster.ganger("logs", job.name, expect=3).stderr


def test_the_first_attempt_stays_within_reach_and_the_missing_ones_are_named(cluster):
    script = "echo run $GANGER_ATTEMPT; [ $GANGER_ATTEMPT = 23 ] || exec sleep 60"
    job = cluster.submit_command("sh", "-c", script)
    for attempt in range(23):
        until(lambda n=attempt: cluster.log(job).endswith(f"run {n}\n"))
        cluster.client.suspend(job)
        cluster.client.resume(job)
    cluster.client.wait(job)
    for flags in ((), ("--follow",)):
        first, note, *rest = cluster.ganger("logs", job.name, *flags).stdout.splitlines()
        assert (first, rest) == ("run 0", [f"run {n}" for n in range(4, 24)])
        assert note.startswith("ganger: attempts 1 to 3 are missing here")
        gone = cluster.ganger("logs", job.name, "--attempt=2", *flags, expect=2)
        assert "no longer has attempt 2" in gone.stderr
