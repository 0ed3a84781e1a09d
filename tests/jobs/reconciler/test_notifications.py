"""Which notices the reconciler stores, and which destinations a site allows."""

import json
import re

import pytest

from ganger.errors import GangerError
from ganger_jobs.documents.destinations import DestinationError
from ganger_jobs.reconciler import notices
from ganger_jobs.site import read_site
from tests.jobs.reconciler import world as worlds
from tests.jobs.reconciler.manifests import ddp, single

RULES = {
    "webhooks": ["https://hooks.example.org/team/"],
    "addresses": ["*@example.org"],
    "destinations": {"Chat": {"to": "https://chat.example.org/x", "groups": ["vision"]}},
    "smtp": {"host": "mail.example.org", "from": "ganger@example.org"},
}
SITE = read_site(json.dumps({"notifications": RULES}), "site.yaml")
ADA = ["ada@example.org"]


@pytest.fixture(autouse=True)
def _site(monkeypatch):
    monkeypatch.setattr(worlds, "Site", lambda: SITE)


def stored(world):
    world.restart()
    return [notice for line in world.core.notices.lines.values() for _, notice in line]


def test_a_gang_is_told_of_once_for_each_of_its_first_preemptions(world):
    world.submit(ddp(), notify=ADA, notify_on=["start, End", "fail", "preempt"])
    for _ in range(notices.MAX_PREEMPTIONS + 2):
        world.run()
        world.revoke("master-0")
        world.revoke("worker-0", "worker-1")
        world.obey()
    world.run()
    world.exit("master-0", 0)
    assert stored(world)[-1].moment == "preempt"
    world.exit("worker-0", 0)
    world.exit("worker-1", 0)
    found = stored(world)
    assert [each.moment for each in found] == ["start", *["preempt"] * 10, "end"]
    assert len({each.id for each in found}) == len(found)


@pytest.mark.parametrize(
    ("moments", "told"),
    [([], ["has succeeded", "has failed", "was deleted"]), (["fail"], ["has failed"])],
)
def test_each_end_is_told_once(world, moments, told):
    for code in (0, 1, None):
        world.submit(ddp(1, "Never", name="j-"), notify=ADA, notify_on=moments)
        world.run()
        if code is not None:
            world.exit("worker-0", code)
            world.exit("master-0", code)
        world.delete()
        world.obey()
    assert [each.happened for each in stored(world)] == told


def test_a_preempted_member_is_told_of_as_its_array(world):
    [array] = world.submit(ddp(), array={"indices": "0"}, notify=ADA, notify_on=["preempt"])
    world.run()
    world.revoke("master-0", "worker-0", "worker-1")
    [notice] = stored(world)
    assert (notice.job["uid"], notice.message) == (array.uid, "j-0: bob's job needs the room")


@pytest.mark.parametrize(
    "rules", ["webhooks: URL", "webhooks: [URL/..]", "destinations: URL", "destinations: {a: URL}"]
)
def test_a_slip_in_the_site_file_shows_no_url(rules):
    text = f"notifications:\n  {rules}".replace("URL", "https://example.org/s3cret")
    with pytest.raises(GangerError, match=r"site\.yaml: notifications\.") as refusal:
        read_site(text, "site.yaml")
    assert "s3cret" not in str(refusal.value)


def test_a_user_has_only_so_many_waiting(world, monkeypatch):
    monkeypatch.setattr(notices, "MAX_PER_USER", 2)
    for _ in range(3):
        world.submit(ddp(name="j-"), notify=ADA, notify_on=["start"])
        world.run()
    assert (len(stored(world)), world.events[-1].reason) == (2, "NotNotified")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"notify": [""]}, "--notify needs"),
        ({"notify": ADA, "notify_on": ["ended"]}, "none of start, end"),
        ({"notify_on": ["end"]}, "nobody would be told"),
        ({"notify": [f"u{n}@example.org" for n in range(9)]}, "at most 8"),
        ({"notify": ["ada@example.com"]}, 'addresses: ["*@example.com"]'),
        ({"notify": ["chat"]}, "may not notify chat"),
    ],
)
def test_a_refusal_stores_nothing(options, cause):
    world = worlds.World()
    with pytest.raises(GangerError, match=re.escape(cause)):
        world.submit(ddp(), **options)
    assert not world.found().by_uid


@pytest.mark.parametrize(
    "destination",
    [
        "http://hooks.example.org/team/x",
        "https://hooks.example.org:444/team/x",
        "https://hooks.example.org.example.com/team/x",
        "https://hooks.example.org@example.com/team/x",
        "https://example.com\\@hooks.example.org/team/x",
        "https://hooks.example.org/teams",
        "https://hooks.example.org/?/team/",
        *(f"https://hooks.example.org/team/{up}x" for up in ("../", "%2e%2E/", "..;/", "..%2f")),
        "https://hooks.example.org/team/%252e%252e/x",
        "https://chat.example.org/x",
        "ada@example.org.example.com",
        "ada%example.com@example.org",
        "ada@example.org\n",
    ],
)
def test_a_destination_that_only_looks_allowed_is_refused(destination):
    with pytest.raises(DestinationError):
        SITE.notifications.resolve(destination, "ada", ["vision"])


def test_spelling_makes_no_difference():
    def url(destination):
        return SITE.notifications.resolve(destination, "ada", ["vision"]).url

    assert url("HTTPS://Hooks.Example.org:443/team/A?b") == "https://hooks.example.org/team/A?b"
    assert url("CHAT") == "https://chat.example.org/x"


def test_an_array_that_is_over_before_it_is_seen_to_run_is_told_of_as_started(world):
    world.submit(single("Never"), array={"indices": "0"}, notify=ADA, notify_on=["start", "end"])
    world.grant()
    world.exit("0-worker-0", 0)
    assert [notice.moment for notice in stored(world)] == ["start", "end"]
