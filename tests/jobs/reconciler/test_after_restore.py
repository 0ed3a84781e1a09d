import json

from ganger_jobs.reconciler.storage.tables import LIVE_JOBS
from tests.jobs.reconciler.manifests import single


def restore(world):
    """As `ganger restore` marks the jobs. The service is back, and has heard from no peer."""
    rows, at = world.disk[LIVE_JOBS], LIVE_JOBS.columns.index("progress")
    for key, row in rows.items():
        progress = json.dumps(json.loads(row[at]) | {"doubt_time": 0})
        rows[key] = (*row[:at], progress, *row[at + 1 :])
    world.restart(peers=())


def test_a_job_that_is_resumed_just_after_a_restore_stays_resumed(world):
    world.submit(single())
    world.suspend()
    restore(world)
    world.resume()
    world.connect("nodes")
    world.connect("scheduler")
    assert world.state == "Pending"
