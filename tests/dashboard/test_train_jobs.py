"""A TrainJob on the dashboard."""

from tests.cluster import unique
from tests.dashboard.test_server import first, sign_in, visiting
from tests.jobs.train_jobs import train_job


async def test_a_train_job_has_its_page_and_logs(cluster):
    manifest = train_job(name=unique(), command=["echo", "$(PET_NODE_RANK)"])
    job = cluster.client.wait(cluster.client.submit(manifest).jobs[0])
    async with visiting(cluster.config) as browser:
        owner = await sign_in(browser, token=cluster.config.token)
        seen = await first(browser, "job", {"name": job.name} | owner, "job")
        assert (seen["kind"], seen["state"]) == ("TrainJob", "Succeeded")
        assert seen["manifest"]["spec"]["trainer"] == manifest["spec"]["trainer"]
        log = {"uid": job.uid, "replica": seen["replicas"][1]["name"], "attempt": 0}
        assert await first(browser, "log", log | owner, "text") == "1\n"
