import json

from typer.testing import CliRunner

from ganger.v1.queue_pb2 import Queue, QueueShare
from ganger_cli.commands.cluster.queues import app
from ganger_cli.views import queues as queue_views
from ganger_scheduler.queues.files import read_file
from tests.scheduler.queues.configs import EXAMPLES, TWO, from_yaml, xml


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_check_prints_json_and_warns_apart(tmp_path):
    (tmp_path / "q.xml").write_text(xml(f"{TWO}; root.a.maximum-capactiy=50"))
    result = run("check", tmp_path / "q.xml", "--json")
    queue = json.loads(result.stdout)["queues"]["root.a"]
    assert queue["partitions"] == {"": {"absolute_capacity": 0.4, "absolute_max_capacity": 1.0}}
    assert "did you mean root.a.maximum-capacity?" in result.stderr


def test_absolute_shares_have_no_fractions():
    shown = queue_views.config_json(from_yaml("queues: {a: {capacity: {gpu: 2}}}"))
    share = shown["queues"]["root.a"]["partitions"][""]
    assert share == {
        "absolute_capacity": None,
        "absolute_max_capacity": None,
        "guarantee": {"gpu": 2},
    }


def test_check_prints_a_tree():
    lines = run("check", EXAMPLES / "teams.yaml").stdout.splitlines()
    assert lines[0].split() == ["QUEUE", "GUARANTEE", "MAXIMUM"]
    assert lines[-1].split() == ["default", "20%", "50%"]


def test_check_shows_vectors_and_templates(tmp_path):
    (file := tmp_path / "q.yaml").write_text(
        "queues:\n"
        "  people: {weight: 1, leaf_template: {maximum: {gpu: 50%}}}\n"
        "  lab: {capacity: {gpu: 2, vcores: 25%}}"
    )
    assert [line.split(maxsplit=2)[:2] for line in run("check", file).stdout.splitlines()[2:]] == [
        ["people", "1w"],
        ["(leaf)", "1w"],
        ["lab", "vcores=25%,gpu=2"],
    ]
    shown = json.loads(run("check", file, "--json").stdout)
    vector = shown["queues"]["root.lab"]["partitions"][""]["guarantee_vector"]
    assert vector == {"amounts": {"gpu": 2}, "fractions": {"vcores": 0.25}, "weights": {}}
    assert list(shown["templates"]) == ["root.people.(leaf)"]


def test_convert_prints_the_same_configuration():
    path = EXAMPLES / "capacity-scheduler.xml"
    assert from_yaml(run("convert", path).stdout) == read_file(path).config


def test_live_queues_are_shown_as_a_tree_for_each_partition():
    busy = QueueShare(
        guarantee={"gpu": 4, "memory": 2048}, maximum={"gpu": 8}, used={"gpu": 6},
        killable={"gpu": 2}, killable_grants=[7],
    )  # fmt: skip
    big = QueueShare(partition="big", waiting={"gpu": 1})
    queues = [
        Queue(path="root", shares=[busy, big]),
        Queue(path="root.a", shares=[busy], running_demands=2),
        Queue(path="root.b", leaf=True, stopped=True),
        Queue(path="root.a.x", leaf=True, shares=[big]),
    ]
    _, rows = queue_views.status_table(queues)
    assert rows[2] == ["", "  a", "gpu", "4", "6", "8", "0", "2", "2 running"]
    assert rows[3][2:4] == ["memory", "2Gi"]
    names = [row[0] + row[1] for row in rows if row[1]]
    assert names == ["(default)root", "  a", "    x", "  b (stopped)", "bigroot", "    x"]
    shown = queue_views.status_json(queues)["queues"]["root.a"]["partitions"][""]
    assert (shown["killable_grants"], shown["killable"]) == ([7], {"gpu": 2})
