"""What one user writes is shown in another's terminal, and never obeyed."""

import csv
import json
import unicodedata

import pytest

from ganger.system.printable import printable
from ganger.v1.history_pb2 import Usage, UsageEntry
from ganger.v1.nodes_pb2 import Node, NodeChange
from ganger_cli import output
from ganger_cli.submit import follow
from ganger_cli.views import nodes as node_views
from ganger_cli.views import usage as usage_views
from tests.cluster import run_ganger
from tests.operations.head import command

TEXT = "\x1b]0;t\x07\x9b2J\x7f\u202e\u2028\r[red]x[/b]:smile:\nFAKE"
SHOWN = r"\x1b]0;t\x07\x9b2J\x7f\u202e\u2028\r[red]x[/b]:smile:\nFAKE"


def harmless(text):
    return text.replace("\n", "").isprintable() and "\nFAKE" not in text


def test_every_control_character_is_escaped_and_ordinary_text_is_not():
    reordering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    for character in map(chr, range(0x3000)):
        kind, direction = unicodedata.category(character), unicodedata.bidirectional(character)
        if kind in ("Cc", "Zl", "Zp") or direction in reordering:
            assert printable(character).isascii() and printable(character).isprintable()
    assert printable("naïve 学習 שלום C:\\x") == "naïve 学習 שלום C:\\x"


@pytest.mark.parametrize(
    "view",
    [
        lambda: output.print_table([TEXT], [[TEXT]]),
        lambda: output.print_fields({"Name": TEXT}),
        lambda: output.warn([TEXT]),
        lambda: follow.say(TEXT),
        lambda: node_views.print_node(Node(tenants=[{"task": TEXT, "resources": {TEXT: 1}}])),
        lambda: node_views.print_changes([NodeChange(node=Node(name=TEXT))]),
    ],
)
def test_each_way_to_print_shows_it_whole(view, capfd):
    view()
    printed = "".join(capfd.readouterr())
    assert harmless(printed) and SHOWN in printed


def test_json_keeps_it_as_it_is(capsys):
    output.print_json({TEXT: TEXT})
    printed = capsys.readouterr().out
    assert harmless(printed) and json.loads(printed) == {TEXT: TEXT}


def test_csv_has_no_control_character_and_no_formula(capsys):
    users = ["\t=1", "=1+1", "@x", TEXT]
    entries = [UsageEntry(user=user, used={TEXT: 1}) for user in users]
    usage_views.print_csv(Usage(entries=entries), ["user"])
    printed = capsys.readouterr().out
    assert harmless(printed)
    names = {row["user"] for row in csv.DictReader(printed.splitlines())}
    assert names == {r"'\t=1", "'=1+1", "'@x", SHOWN}


def test_an_error_shows_it(tmp_path):
    done = run_ganger("render", tmp_path / "a\x1b[2J\nFAKE.yaml", expect=2)
    assert harmless(done.stderr) and r"a\x1b[2J\nFAKE" in done.stderr


def test_a_jobs_text_is_shown_and_its_log_passes_as_it_is(cluster, monkeypatch):
    monkeypatch.setenv("GANGER_CONFIG", str(cluster.config_path))
    failed = cluster.client.wait(cluster.submit_command(TEXT))
    for words in (["get"], ["events"], ["why"], ["get", "--json"], ["events", "--json"]):
        printed = command(*words, failed.name).stdout
        assert harmless(printed) and (words == ["why"] or "FAKE" in printed), words
    talker = cluster.client.wait(cluster.submit_command("printf", "\x1b[31mred"))
    assert cluster.ganger("logs", talker.name).stdout == "\x1b[31mred"
