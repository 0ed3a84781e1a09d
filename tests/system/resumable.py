"""One story of a resumable job, for each runtime that has images."""

# The shell has no trap, so the signal would kill it. The last checkpoint is just before the exit.
SCRIPT = """
cat >/dev/shm/trainer <<'END'
trap 'echo warned; touch $GANGER_CHECKPOINT_FILE' USR1
trap 'sleep 1; touch $GANGER_CHECKPOINT_FILE; date +saved-%s; exit 0' TERM
while :; do sleep 1 & wait; done
END
[ $GANGER_ATTEMPT = 0 ] || exec echo resumed
sh /dev/shm/trainer
exit $?
"""


def check_resumes(cluster, client, manifest, lead):
    options = {"time_limit": 2 * lead, "signal": f"USR1@{lead}", "grace": 10}
    [job] = client.submit(manifest, resumable=True, **options).jobs
    first = cluster.until_job(job, lambda found: found.checkpoint_time, "a checkpoint")
    assert "TimeLimit" not in [event.reason for event in client.events(job)]
    cluster.restart("agent-0")
    done = cluster.finish(job)
    log = cluster.attempt_log(done, 0)
    assert (log.count("warned"), done.requeues, done.retries) == (1, 1, 0)
    saved = int(log.split("saved-")[1].split()[0])
    assert done.checkpoint_time >= saved - 1 > first.checkpoint_time
    assert "resumed" in cluster.attempt_log(done, 1)
