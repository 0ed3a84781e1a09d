"""Labels, and commands for many jobs, on a real cluster."""

import pytest

import ganger
from ganger.jobs.labels import parse_selector
from tests.cluster import unique


def test_selectors_mean_what_they_do_in_kubernetes(cluster):
    client, sweep = cluster.client, unique("sweep")
    written = {"a": {"seed": "1", "x.io/k": "v"}, "b": {"seed": 12, "e": ""}, "c": {"seed": "z"}}
    manifests = []
    for name, labels in (written | {"d": {sweep: "overridden"}}).items():
        manifests.append(ganger.command_job(["true"], name=f"{name}-{sweep}"))
        manifests[-1]["metadata"]["labels"] = labels
    client.submit(manifests, labels={sweep: "yes"})
    expected = {
        "seed=1": "a",
        " seed == 12 ": "b",
        "seed!=1": "bcd",
        "seed in (1, z)": "ac",
        "seed notin (1,z)": "bd",
        "seed,!x.io/k": "bc",
        "seed>2": "b",
        "seed<2": "a",
        "e=": "b",
        "name=a": "",
    }
    for selector, names in expected.items():
        jobs = client.list_jobs(selector=f"{sweep}=yes,{selector}")
        assert "".join(sorted(job.name[0] for job in jobs)) == names, selector


@pytest.mark.parametrize(
    "text", ["", " ", ",", "a=b,", "=b", "a in ()", "a in (b", "a)", "a b", "a=b=c", "a>x", "a='b'"]
)
def test_a_bad_selector_is_refused(text):
    with pytest.raises(ganger.GangerError, match="selector"):
        parse_selector(text)


def test_a_change_takes_ones_own_jobs_and_goes_on_after_a_refusal(cluster):
    client, sweep = cluster.client, unique("sweep")
    theirs = cluster.submit_command("sleep", "600", submit={"labels": {sweep: "x"}})
    alice, name = {"config": cluster.config_for("alice")}, unique()
    waiting = ("--gpus", "64", "--", "true")
    cluster.ganger("submit", "--name", name, "--label", f"{sweep}=x", *waiting, **alice)
    assert cluster.ganger("suspend", "-l", sweep, **alice).stdout == f"{name} suspended\n"
    done = cluster.ganger("cancel", "-l", sweep, "--all-users", expect=2, **alice)
    assert "may not cancel" in done.stderr and done.stdout == f"{name} cancelled\n"
    cluster.ganger("wait", "-l", sweep, expect=1, **alice)
    assert "empty" in cluster.ganger("delete", "-l", "", expect=2).stderr
    assert not ganger.finished(client.get(theirs))


def test_a_bad_label_is_refused(cluster):
    with pytest.raises(ganger.GangerError, match="label's value"):
        cluster.submit_command("true", submit={"labels": {"a": "b c"}})
