"""A snapshot has the files that git would add."""

import os
import random
import subprocess

import pytest

from ganger import GangerError
from ganger.snapshots import listing
from ganger.snapshots.folders import take_snapshot

FOLDERS = ("", "a/", "a/b/", "a/b/a/", "b/", "build/", "a/build/")
NAMES = ("x.py", "x.log", "keep.log", "data", "#n", "!n", "sp ace", "X.PY")
PATTERNS = (
    *("*", "*/", "**", "**/", "*.log", "*.py", "keep.log", "data", "data/", "/data", "a", "a/"),
    *("/a/", "a/*", "a/**", "a/**/", "**/b", "**/b/", "a/**/x.py", "a/b", "*/b", "*/*.py", "/*"),
    *("build/", "build/*", "**/build/**", "b/keep.log", "x.[lp]*", "?.py", r"\#n", r"\!n", "#n"),
    *("sp ace ", " data", "a/b/ ", "[", "x.py\\", "/", "", "**/a/**/data", "a/*/"),
)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    subprocess.run(["git", "init", "--quiet", top := tmp_path / "top"], check=True)
    for folder in FOLDERS:
        (top / folder).mkdir(parents=True, exist_ok=True)
        for name in NAMES:
            (top / folder / name).touch()
    return top


def sent(folder):
    return {entry.path for entry in take_snapshot(folder, 2**20)[0].entries if entry.digest}


def added(folder):
    command = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
    return set(subprocess.check_output(command, cwd=folder).split(b"\0")) - {b""}


def test_any_rules_leave_what_git_leaves(repository, tmp_path):
    (tmp_path / "settings/git").mkdir(parents=True)
    files = [repository / folder / ".gitignore" for folder in FOLDERS[:3]]
    files += [repository / ".git/info/exclude", tmp_path / "settings/git/ignore"]
    chance = random.Random(0)
    for _ in range(150):
        for file in files:
            lines = chance.sample(PATTERNS, chance.choice((0, 0, 1, 2, 4)))
            lines = [chance.choice(("", "!")) + line for line in lines]
            file.write_text(
                chance.choice(("", "\ufeff")) + chance.choice(("\n", "\r\n")).join(lines)
            )
        rules = [file.read_text() for file in files]
        assert sent(repository) == added(repository), rules
        # Git lists nothing in a folder that is itself ignored.
        if within := added(repository / "a"):
            assert sent(repository / "a") == within, rules


def test_a_folder_that_is_itself_ignored_is_sent_when_it_is_named(repository):
    (repository / ".gitignore").write_text("*")
    (repository / "b/.gitignore").write_text("*.log\r\n.*\r\n", encoding="utf-16")
    assert sent(repository / "b") == {name.encode() for name in NAMES if "log" not in name}


def test_too_many_files_are_traced_to_their_folder(repository, monkeypatch):
    monkeypatch.setattr(listing, "MAX_ENTRIES", 60)
    for number in range(60):
        (repository / "b" / str(number)).touch()
    with pytest.raises(GangerError, match=r"limit of 60 files, at least \d+ of them in '[ab]'"):
        sent(repository)


@pytest.mark.parametrize("rules", [b"*.log\r.*\r", b"*.log\n.*\ndata\rx.py\n"])
def test_a_carriage_return_ends_a_line_in_a_file_with_no_other_line_end(repository, rules):
    (repository / "b/.gitignore").write_bytes(rules)
    assert sent(repository / "b") == {name.encode() for name in NAMES if "log" not in name}
