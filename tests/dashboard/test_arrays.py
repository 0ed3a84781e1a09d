"""An array on the dashboard."""

from tests.dashboard.test_server import first, sign_in, visiting


async def test_an_arrays_page_has_its_counts(cluster):
    job = cluster.client.wait(cluster.submit_command("true", submit={"array": "0-4:2"}))
    async with visiting(cluster.config) as browser:
        owner = await sign_in(browser, token=cluster.config.token)
        seen = await first(browser, "job", {"name": job.name} | owner, "job")
        assert (seen["indices"], seen["message"]) == ("0-4:2", "3 succeeded")
