"""`logs --tail` on a real cluster."""

import ganger.connection
from tests.cluster import until


def test_the_last_lines_of_a_large_log_are_found_without_reading_it(cluster, monkeypatch):
    job = cluster.submit_command("sh", "-c", "seq 1000000; printf end")
    cluster.client.wait(job, 60)
    stream, read = ganger.connection.Connection.stream, []

    async def counted(*arguments, **options):
        async for chunk in stream(*arguments, **options):
            read.append(len(chunk.data))
            yield chunk

    monkeypatch.setattr(ganger.connection.Connection, "stream", counted)
    assert cluster.log(job, tail=3) == "999999\n1000000\nend"
    assert sum(read) < 2**21
    assert cluster.log(job, tail=0) == ""
    assert cluster.log(job, tail=50_001).split() == [*map(str, range(950_001, 1_000_001)), "end"]


def test_a_tail_is_of_each_replica_and_reaches_into_earlier_attempts(cluster):
    script = 'echo a$GANGER_ATTEMPT; echo; echo b$GANGER_ATTEMPT; [ "$GANGER_ATTEMPT" = 1 ]'
    retried = cluster.submit_command("sh", "-c", script, retries=1)
    pair = cluster.submit_command("sh", "-c", "echo x; echo $RANK", replicas=2)
    cluster.client.wait_all([retried, pair], 60)
    tails = [cluster.log(retried, tail=lines) for lines in (2, 3, 4, 99)]
    assert tails == ["\nb1\n", "a1\n\nb1\n", "b0\na1\n\nb1\n", "a0\n\nb0\na1\n\nb1\n"]
    shown = cluster.ganger("logs", pair.name, "--tail", 1).stdout
    assert shown == "[worker-0] 0\n[worker-1] 1\n"


def test_a_followed_tail_goes_on(cluster, tmp_path):
    script = f"seq 5; until [ -e {tmp_path}/go ]; do sleep 0.05; done; seq 6 9"
    job = cluster.submit_command("sh", "-c", script)
    until(lambda: "5" in cluster.log(job))
    pieces = cluster.client.logs(job, tail=1, follow=True)
    assert next(pieces).data == b"5\n"
    (tmp_path / "go").touch()
    assert b"".join(piece.data for piece in pieces) == b"6\n7\n8\n9\n"
